//! Windows that branch and join on tall maps and long sequences, which the other graphs are too small for.

use std::collections::BTreeSet;

use nchwc_opt::runtime::{Inputs, VerifyOptions};
use nchwc_opt::{Model, Options, Target};

use crate::common;
use crate::random::Random;

const USUAL_COUNT: u64 = 150;

/// What a window makes of the height: it takes off so many rows, and then has a stride.
type Step = (usize, usize);
const KEPT: Step = (0, 1);

#[derive(Clone)]
struct Map {
    name: String,
    channels: usize,
    shrinking: Vec<Step>,
}

struct Network {
    random: Random,
    is_sequence: bool,
    maps: Vec<Map>,
    lines: String,
}

impl Network {
    fn emit(&mut self, call: String, channels: usize, shrinking: Vec<Step>) -> Map {
        let map = Map { name: format!("v{}", self.maps.len()), channels, shrinking };
        self.lines += &format!("{} = {call}\n", map.name);
        self.maps.push(map.clone());
        map
    }

    /// A convolution or pool whose padding falls `lost` rows short of keeping the height.
    fn window(&mut self, input: &Map, (lost, stride): Step) -> Map {
        let random = &self.random;
        let (kernel, is_pool) = (random.range(lost + 1, 4), random.percent(25));
        let dilation = if is_pool { 1 } else { random.pick(&[1, 1, 2]) };
        let padding = (kernel - 1) * dilation - lost;
        let before = random.range(0, padding);
        let [one, zero] = if self.is_sequence { ["", ""] } else { [",1", ",0"] };
        let pads = format!("pads=[{before}{zero},{}{zero}]", padding - before);
        let window = format!("kernel_shape=[{kernel}{one}], strides=[{stride}{one}], {pads}");
        let (name, inputs) = (&input.name, input.channels);
        let outputs = if is_pool { inputs } else { random.pick(&[16, 16, 16, 16, 32]) };
        let group = if outputs == inputs && random.percent(30) { inputs } else { 1 };
        let filter = format!("float[{outputs},{},{kernel}{one}], float[{outputs}]", inputs / group);
        let call = match is_pool {
            true => format!("{}<{window}>({name})", random.pick(&["MaxPool", "AveragePool"])),
            false => format!("Conv<{window}, dilations=[{dilation}{one}], group={group}>({name}, {filter})"),
        };
        let step = Some((lost, stride)).filter(|&step| step != KEPT);
        self.emit(call, outputs, input.shrinking.iter().copied().chain(step).collect())
    }

    /// An earlier map, brought to the height of `map` by windows of its own.
    fn partner(&mut self, map: &Map) -> Map {
        let earlier = self.maps.iter().filter(|earlier| map.shrinking.starts_with(&earlier.shrinking));
        let oldest_peer = self.maps.iter().find(|earlier| earlier.shrinking == map.shrinking).unwrap();
        let any = self.random.pick(&earlier.collect::<Vec<_>>());
        let first = self.random.pick(&[oldest_peer, oldest_peer, any]).clone();
        let steps = map.shrinking[first.shrinking.len()..].iter().chain(self.random.percent(50).then_some(&KEPT));
        steps.fold(first, |partner, &step| self.window(&partner, step))
    }

    /// A map of the same height that depends on `map`.
    fn grow(&mut self, map: &Map) -> Map {
        let Map { name, channels, shrinking } = map.clone();
        let (call, channels) = match self.random.range(0, 9) {
            0..=5 => {
                let other = self.partner(map);
                let operands = self.random.shuffled(vec![name, other.name]).join(", ");
                match other.channels == channels && self.random.percent(80) {
                    true => (format!("{}({operands})", self.random.pick(&["Add", "Add", "Add", "Mul"])), channels),
                    false => (format!("Concat<axis=1>({operands})"), channels + other.channels),
                }
            }
            6 | 7 if channels > 16 => {
                let start = self.random.pick(&[0, channels - 16]);
                let bounds = [start, start + 16, 1].map(|bound| format!("int64[1]{{{bound}}}")).join(", ");
                (format!("Slice({name}, {bounds})"), 16)
            }
            6 | 7 => (format!("{}({name})", self.random.pick(&["Tanh", "Relu"])), channels),
            _ => return self.window(map, KEPT),
        };
        self.emit(call, channels, shrinking)
    }
}

/// The text of a network, and shapes for its inputs `v0` and `v1`.
fn draw(seed: u64) -> (String, Vec<Vec<usize>>) {
    let random = Random::new(seed);
    let (is_dynamic, is_sequence) = (random.percent(50), random.percent(25));
    let (batch, channels) = (random.range(1, 2), random.pick(&[3, 16, 16]));
    let shape = |height: usize| [batch, channels, height].into_iter().chain((!is_sequence).then_some(3)).collect();
    let shapes: Vec<Vec<usize>> = (0..if is_dynamic { 6 } else { 1 }).map(|_| shape(random.range(100, 400))).collect();
    let mut sizes: Vec<String> = shapes[0].iter().map(usize::to_string).collect();
    if is_dynamic {
        sizes[2] = "H".to_owned();
    }
    let step = |_| (random.pick(&[0, 0, 1, 2, 3]), random.pick(&[1, 1, 1, 2, 3]));
    let steps: Vec<Step> = (0..random.range(1, 3)).map(step).collect();
    let [side, main] = ["v0", "v1"].map(|name| Map { name: name.to_owned(), channels, shrinking: Vec::new() });
    let mut network = Network { random, is_sequence, maps: vec![side.clone(), main.clone()], lines: String::new() };

    // These maps come first, so a region of the main path takes them from outside.
    let side = steps.iter().fold(side, |map, &step| network.window(&map, step));
    let main = steps.iter().fold(main, |map, &step| {
        let map = network.window(&map, step);
        (0..network.random.range(0, 6)).fold(map, |map, _| network.grow(&map))
    });
    let inner = network.random.pick(&network.maps[2..network.maps.len() - 1]);
    let outputs = BTreeSet::from([side.name, main.name, inner.name]).into_iter().collect::<Vec<_>>().join(", ");
    let (sizes, lines) = (sizes.join(","), network.lines);
    (format!("graph main (v0: float[{sizes}], v1: float[{sizes}]) -> ({outputs}) {{\n{lines}}}"), shapes)
}

#[test]
fn bands_join_without_seams() {
    let mut options = Options::default();
    (options.target, options.cost_model) = (Target::Native, false);
    options.skip = vec!["strips".to_owned(), "winograd".to_owned()];
    let (seeds, mut cut) = (crate::seeds(USUAL_COUNT), 0);
    for seed in seeds.clone() {
        let (text, shapes) = draw(seed);
        let before = Model::from_text(&text).unwrap();
        let (after, report) = common::optimized_with_report(&before, &options).unwrap();
        cut += u64::from(report.rewrites.contains_key("bands"));
        let mut settings = VerifyOptions::default();
        let for_both = |shape: &Vec<usize>| ["v0", "v1"].map(|name| (name.to_owned(), shape.clone())).into();
        settings.inputs = Inputs::Shaped(shapes.iter().map(for_both).collect());
        common::check_same(&before, &after, &settings).unwrap_or_else(|error| panic!("seed {seed}: {error:#}\n{text}"));
    }
    let count = seeds.count() as u64;
    assert!(cut >= count * 3 / 4, "only {cut} of {count} graphs ran in bands");
}
