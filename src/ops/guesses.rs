//! The sizes that the cost model assumes where they are dynamic. No result depends on them.

use rustc_hash::FxHashMap;

use crate::ir::{Dim, GraphId, Model, Op, ValueId};

const IMAGE_SIDE: i64 = 224;
/// The usual length of a sequence, and longer ones up to two seconds of speech.
const LENGTHS: [i64; 3] = [128, 2048, 32768];
/// A convolution that would read fewer positions than this shows that a guess is too small.
const FEWEST_POSITIONS: i64 = 4;
const ENOUGH_POSITIONS: i64 = 8;

/// For an axis of an input: one image, or one sequence.
pub(super) fn usual(axis: usize, rank: usize) -> i64 {
    match (axis, rank) {
        (0, _) => 1,
        (_, 4) => IMAGE_SIDE,
        _ => LENGTHS[0],
    }
}

/// A size that a Resize of `input` works out as it runs. An image is resized to suit the network, whatever its size.
pub(super) fn resized(input: &[Dim], axis: usize) -> Dim {
    let colours = [1, 3].into_iter().find(|&at| input.len() == 4 && input[at].size() == Some(3));
    let is_side = colours.is_some_and(|colours| axis != 0 && axis != colours);
    Dim::symbol(None, input[axis].guess().max(if is_side { IMAGE_SIDE } else { 0 }))
}

/// For an input and one of its axes.
pub(super) type Guesses = FxHashMap<(ValueId, usize), i64>;

/// The axes of an inferred model's inputs that its convolutions show to be longer than [`usual`]. An input may lack a
/// batch, or hold the samples of a sound.
pub(super) fn revised(model: &Model) -> Guesses {
    let mut by_symbol = FxHashMap::<u64, i64>::default();
    let convs = model.nodes_under(GraphId::MAIN).filter_map(|node| model.view(node).of(Op::Conv));
    for sides in convs.filter_map(|conv| conv.shape(0)?.get(2..)).filter(|sides| sides.len() <= 2) {
        let is_image = sides.iter().filter(|side| side.known().is_none()).count() == 2;
        for side in sides {
            for (symbol, guess) in side.symbols() {
                if let Some(better) = better(side, symbol, guess, is_image).filter(|&better| better > guess) {
                    by_symbol.entry(symbol).and_modify(|most| *most = better.max(*most)).or_insert(better);
                }
            }
        }
    }
    let mut guesses = Guesses::default();
    for input in model[GraphId::MAIN].inputs.iter().map(|port| port.value) {
        let revised = |(axis, size): (usize, &Dim)| Some(((input, axis), *by_symbol.get(&size.symbols().first()?.0)?));
        guesses.extend(model[input].shape().unwrap_or_default().iter().enumerate().filter_map(revised));
    }
    guesses
}

/// What `symbol` should be taken for instead of `guess`, if a convolution reads a `side` that depends on it.
fn better(side: &Dim, symbol: u64, guess: i64, is_image: bool) -> Option<i64> {
    let is_short = side.guess() < FEWEST_POSITIONS;
    if is_image {
        // A guess of one may be of a batch that has been folded into the side.
        return (guess > 1 || is_short).then_some(IMAGE_SIDE);
    }
    let suffices = |&length: &i64| side.at(&|id, own| if id == symbol { length } else { own }) >= ENOUGH_POSITIONS;
    LENGTHS.into_iter().find(|length| is_short && suffices(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is guessed of the input of the last convolution.
    fn guessed(input: &str, nodes: &str) -> Vec<i64> {
        let model =
            crate::Model::from_text(&format!("graph main (x: float[{input}]) -> (y) {{\n{nodes}\n}}")).unwrap().0;
        let last = model.view(*model.order(GraphId::MAIN).last().unwrap());
        last.shape(0).unwrap().iter().map(Dim::guess).collect()
    }

    #[test]
    fn an_image_is_known_by_its_convolutions() {
        let conv = "y = Conv(image, float[8,3,3,3])";
        let unsqueezed = format!("image = Unsqueeze(x, int64[1]{{0}})\n{conv}");
        let turned = format!("t = Transpose<perm=[2,0,1]>(x)\nimage = Unsqueeze(t, int64[1]{{0}})\n{conv}");
        let resized = format!("sizes = my.Sizes()\nimage = Resize(x, _, _, sizes)\n{conv}");
        for (input, nodes) in [("3,H,W", unsqueezed), ("H,W,3", turned), ("1,3,20,20", resized)] {
            assert_eq!(guessed(input, &nodes), [1, 3, 224, 224], "{input}");
        }
    }

    #[test]
    fn a_sequence_is_long_enough_for_its_strides() {
        let strided = |stride| format!("a = Conv<strides=[{stride}]>(x, float[8,1,1])\ny = Conv(a, float[8,8,3])");
        assert_eq!([2, 64, 512, 65536].map(|stride| guessed("N,1,L", &strided(stride))[2]), [64, 32, 64, 1]);
        let first_few = "a = Slice(x, int64[1]{0}, int64[1]{3}, int64[1]{2})\nb = Conv(a, float[8,1,1])";
        assert_eq!(guessed("N,1,L", &format!("{first_few}\ny = Conv(x, float[8,1,3])")), [1, 1, 128]);
        assert_eq!(guessed("L", "a = Reshape(x, int64[3]{1,1,-1})\ny = Conv(a, float[8,1,3])"), [1, 1, 128]);
    }

    #[test]
    fn a_batch_that_is_folded_into_the_height_stays_one() {
        let folded = "t = Transpose<perm=[1,0,2,3]>(x)\nshape = Shape(x)\nwidth = Gather(shape, int64[1]{3})
            target = Concat<axis=0>(int64[3]{1,3,-1}, width)\na = Reshape(t, target)\ny = Conv(a, float[8,3,3,3])";
        assert_eq!(guessed("N,3,H,W", folded), [1, 3, 224, 224]);
    }
}
