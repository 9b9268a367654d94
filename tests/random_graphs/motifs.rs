//! The table of motifs, and those that combine several operators as real networks do.

use crate::convolutions::{self, dense, pointwise, same_size};
use crate::elementwise::{self, activation, binary, gate};
use crate::graph::{Graph, Value};
use crate::heads;
use crate::movement::{self, concat_of};
use crate::rows;
use crate::windows::{self, Window};

/// Builds on a value, and gives the one to go on from. `None` if the motif does not apply.
type Motif = fn(&mut Graph, &Value) -> Option<Value>;

/// Each motif, after how often it is chosen.
pub const ALL: &[(usize, Motif)] = &[
    (10, |g, x| layer(g, x, convolutions::any)),
    (5, |g, x| layer(g, x, |g, x| Some(any_same_size(g, x)))),
    (6, |g, x| layer(g, x, convolutions::depthwise)),
    (4, |g, x| layer(g, x, convolutions::grouped)),
    (4, |g, x| layer(g, x, convolutions::transposed)),
    (1, convolutions::shared_filter),
    (1, convolutions::fused),
    (1, convolutions::linear),
    (2, convolutions::quantized),
    (5, |g, x| Some(activation(g, x))),
    (5, |g, x| Some(elementwise::any(g, x))),
    (3, elementwise::normalization),
    (2, elementwise::partial_function),
    (7, windows::pool),
    (1, |g, x| Some(windows::global_pool(g, x))),
    (3, windows::resize),
    (6, movement::concat),
    (3, movement::split),
    (4, movement::slice),
    (2, movement::gather),
    (2, movement::pad),
    (2, movement::shuffle),
    (1, movement::flattened),
    (2, movement::depth_to_space),
    (3, movement::space_to_depth),
    (2, movement::space_to_batch),
    (1, movement::swap_axes),
    (2, movement::permuted),
    (2, movement::unsqueezed),
    (3, |g, x| Some(g.in_layout(x, !x.channels_last))),
    (2, |g, x| {
        movement::pad(g, x)
            .and_then(|y| g.random.pick(&[convolutions::any, convolutions::depthwise, windows::pool])(g, &y))
    }),
    (2, |g, x| windows::resize(g, x).map(|y| any_same_size(g, &y))),
    (2, |g, x| after_pointwise(g, x, windows::shrink)),
    (2, |g, x| after_pointwise(g, x, subsample)),
    (2, |g, x| Some(any_same_size(g, x)).and_then(|y| convolutions::any(g, &y))),
    (6, residual),
    (4, combine),
    (3, squeeze_and_excite),
    (2, axis_gate),
    (2, summed_branches),
    (2, siblings),
    (3, shuffle_unit),
    (3, skip_connection),
    (4, pyramid_level),
    (3, body),
    (1, classifier),
    (2, heads::thin),
    (2, heads::upsampled),
    (1, heads::reduced),
    (2, rows::transformer),
    (1, rows::tokens),
    (2, heads::segmentation),
    (2, perceptron),
    (2, spread_not_finite),
];

fn any_same_size(g: &mut Graph, x: &Value) -> Value {
    same_size(g, x, g.random.channels())
}

/// Up to `most` element-wise operators.
fn glue(g: &mut Graph, x: &Value, most: usize) -> Value {
    (0..g.random.range(0, most)).fold(x.clone(), |x, _| elementwise::any(g, &x))
}

fn layer(g: &mut Graph, x: &Value, convolution: Motif) -> Option<Value> {
    convolution(g, x).map(|y| glue(g, &y, 2))
}

fn after_pointwise(g: &mut Graph, x: &Value, motif: Motif) -> Option<Value> {
    let y = pointwise(g, x, g.random.channels());
    let y = if g.random.percent(40) { elementwise::any(g, &y) } else { y };
    motif(g, &y)
}

fn subsample(g: &mut Graph, x: &Value) -> Option<Value> {
    if g.random.percent(50) {
        movement::slice(g, x)
    } else {
        Some(dense(g, x, Window::same(x, 1).strided(2), g.random.channels()))
    }
}

/// One or two layers that end at the shape of `x`.
fn branch(g: &mut Graph, x: &Value) -> Value {
    let mut y = x.clone();
    if g.random.percent(50) {
        y = any_same_size(g, x);
        y = activation(g, &y);
    }
    y = same_size(g, &y, x.channels());
    if g.random.percent(40) { elementwise::any(g, &y) } else { y }
}

fn residual(g: &mut Graph, x: &Value) -> Option<Value> {
    let (x, shortcut) = if g.random.percent(25) {
        let channels = g.random.channels();
        [3, 1].map(|kernel| dense(g, x, Window::same(x, kernel).strided(2), channels)).into()
    } else {
        (x.clone(), x.clone())
    };
    let y = branch(g, &x);
    let sum = binary(g, g.random.pick(&["Add", "Add", "Add", "Sum"]), &y, &shortcut.name);
    Some(glue(g, &sum, 2))
}

/// `x` with an earlier value that broadcasts to it.
fn combine(g: &mut Graph, x: &Value) -> Option<Value> {
    let may_broadcast = g.opset >= 8;
    let fits = |other: &Value| other.dims.iter().zip(&x.dims).all(|(a, b)| a == b || (may_broadcast && *a == [1; 2]));
    let other = if g.random.percent(10) { x.clone() } else { g.earlier(x, fits)? };
    Some(match g.random.pick(&["Add", "Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean"]) {
        "Mul" => {
            let bounded = elementwise::unary(g, "Tanh", &other);
            binary(g, "Mul", x, &bounded.name)
        }
        op @ ("Sum" | "Mean") => {
            let third = branch(g, x);
            g.node(x, format!("{op}({x}, {other}, {third})"))
        }
        op => binary(g, op, x, &other.name),
    })
}

fn squeeze_and_excite(g: &mut Graph, x: &Value) -> Option<Value> {
    let mut y = windows::global_pool(g, x);
    if g.random.percent(80) {
        y = pointwise(g, &y, g.random.channels());
        y = activation(g, &y);
        y = pointwise(g, &y, x.channels());
    }
    y = gate(g, &y);
    y = g.in_layout(&y, x.channels_last);
    let scaled = binary(g, g.random.pick(&["Mul", "Mul", "Mul", "Mul", "Add", "Sub"]), x, &y.name);
    Some(if g.random.percent(20) { binary(g, "Add", &scaled, &x.name) } else { scaled })
}

/// A gate that is shared along the channels, or along one axis of space.
fn axis_gate(g: &mut Graph, x: &Value) -> Option<Value> {
    let axis = g.random.pick(&[1, 1, 1, 2, x.rank() - 1]);
    let summary = if axis == 1 && g.random.percent(60) {
        same_size(g, x, 1)
    } else {
        let op = g.random.pick(&["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"]);
        let since = if op == "ReduceSum" { 13 } else { 18 };
        g.node(&x.resized(axis, |_| 1), g.call_with_list(op, &[], &x.name, "axes", &[g.axis(x, axis)], since))
    };
    let mut gate = gate(g, &summary).name;
    if g.opset >= 8 && g.random.percent(20) {
        let shape = g.helper(format!("Shape({x})"));
        gate = g.helper(format!("Expand({gate}, {shape})"));
    }
    Some(binary(g, "Mul", x, &gate))
}

/// Linear branches of one input, as RepVGG has.
fn summed_branches(g: &mut Graph, x: &Value) -> Option<Value> {
    let channels = if g.random.percent(50) { x.channels() } else { g.random.channels() };
    let mut sum = same_size(g, x, channels);
    for _ in 0..g.random.range(1, 3) {
        let mut term =
            if channels == x.channels() && g.random.percent(30) { x.clone() } else { same_size(g, x, channels) };
        if g.random.percent(40) {
            term = elementwise::batch_normalization(g, &term);
        }
        sum = binary(g, g.random.pick(&["Add", "Add", "Add", "Sub"]), &sum, &term.name);
    }
    Some(sum)
}

fn siblings(g: &mut Graph, x: &Value) -> Option<Value> {
    let (window, op) = (Window::any(g, x, &[1, 1, 3], false), g.random.pick(&["Relu", "Sigmoid", "Identity"]));
    let sibling = |_| {
        let y = dense(g, x, window.clone(), g.random.channels());
        if g.random.percent(75) { elementwise::unary(g, op, &y) } else { glue(g, &y, 1) }
    };
    let parts: Vec<_> = (0..2 + x.channels() % 2).map(sibling).collect();
    if g.random.percent(50) {
        return Some(concat_of(g, &parts, 1));
    }
    parts[1..].iter().for_each(|part| g.output(&part.name));
    Some(parts[0].clone())
}

/// Some channels pass through layers and rejoin the rest, as in ShuffleNet and YOLO.
fn shuffle_unit(g: &mut Graph, x: &Value) -> Option<Value> {
    let mut parts = movement::split_along(g, x, 1)?;
    let last = if g.random.percent(60) { parts.pop()? } else { parts.last()?.clone() };
    parts.push(branch(g, &last));
    let joined = concat_of(g, &parts, 1);
    if g.random.percent(60) { movement::shuffle(g, &joined) } else { Some(any_same_size(g, &joined)) }
}

/// Down, up, and joined with where it started, as in a U-Net or a feature pyramid.
fn skip_connection(g: &mut Graph, x: &Value) -> Option<Value> {
    let small = dense(g, x, Window::same(x, 3).strided(2), g.random.channels());
    let small = glue(g, &small, 1);
    let before = g.draft.clone();
    let large = match (0..4).find_map(|_| {
        g.draft = before.clone();
        windows::resize(g, &small).filter(|large| large.dims[2..] == x.dims[2..])
    }) {
        Some(large) => large,
        None => {
            g.draft = before;
            movement::resize_like(g, &small, x)?
        }
    };
    let joined = concat_of(g, &g.random.shuffled(vec![large, x.clone()]), 1);
    Some(any_same_size(g, &joined))
}

/// A lateral that may be gated, added to the upsampled level before, and convolved.
fn pyramid_level(g: &mut Graph, x: &Value) -> Option<Value> {
    let large = windows::resize(g, x)?;
    let narrow = pointwise(g, &large, g.random.pick(&[3, 12, 16, 20]));
    let narrow = activation(g, &narrow);
    let filter = g.weights(&[vec![x.channels(), narrow.channels()], vec![1; x.rank() - 2]].concat());
    let mut lateral = g.channels_first(&narrow, |g, narrow| {
        g.node(&narrow.with_channels(x.channels()), format!("Conv({narrow}, {filter})"))
    });
    if g.random.percent(60) {
        lateral = squeeze_and_excite(g, &lateral)?;
    }
    let lateral = g.in_layout(&lateral, large.channels_last);
    let sum = binary(g, "Add", &lateral, &large.name);
    let window = Window::any(g, &sum, &[2, 3, 3, 5], false).strided(1);
    Some(dense(g, &sum, window, g.random.channels()))
}

/// The lines of a subgraph that computes a value like `x` from it, and that value with its type.
fn subgraph(g: &mut Graph, x: &Value) -> (String, String) {
    let outer = std::mem::take(&mut g.draft.lines);
    let y = g.hidden(|g| if g.random.percent(70) { branch(g, x) } else { elementwise::any(g, x) });
    let lines = std::mem::replace(&mut g.draft.lines, outer);
    (lines.join("\n    "), format!("{y}: {}", g.float))
}

/// Layers inside an If, a Loop or a local function.
fn body(g: &mut Graph, x: &Value) -> Option<Value> {
    let inner = Value { name: g.name(), ..x.clone() };
    let text = match g.random.range(0, 3) {
        0 if g.opset >= 11 => {
            let (lines, y) = subgraph(g, &inner);
            let (more, float, trips) = (format!("{inner}.more"), g.float, g.random.range(1, 2));
            let ports =
                format!("({inner}.trip: int64[], {inner}.go: bool[], {inner}: {float}) -> ({more}: bool[], {y})");
            let nodes = format!("{more} = Identity({inner}.go)\n    {lines}");
            format!("Loop<body=graph repeated {ports} {{\n    {nodes}\n  }}>(int64{{{trips}}}, bool{{1}}, {x})")
        }
        1 if g.opset >= 13 => {
            let (lines, y) = subgraph(g, &inner);
            g.draft.functions.push(format!("function local.{inner} ({inner}) -> ({y}) {{\n    {lines}\n}}\n"));
            format!("local.{inner}({x})")
        }
        _ if g.opset >= 9 => {
            let [then, otherwise] = ["then_branch", "else_branch"].map(|name| {
                let (lines, y) = subgraph(g, x);
                format!("{name}=graph {name} () -> ({y}) {{\n    {lines}\n  }}")
            });
            // At dynamic sizes, each run takes another branch.
            let elements = [0, 1].map(|run| x.dims.iter().map(|extent| extent[run]).product::<usize>());
            let size = g.helper(format!("Size({x})"));
            let test = g.helper(format!(
                "Greater({size}, int64{{{}}})",
                elements[0].min(elements[1]) - g.random.pick(&[0, 0, 0, 1])
            ));
            format!("If<{then}, {otherwise}>({test})")
        }
        _ => return None,
    };
    Some(g.node(x, text))
}

/// MatMuls over the channels of each pixel, as in ConvNeXt.
fn perceptron(g: &mut Graph, x: &Value) -> Option<Value> {
    let mut y = pointwise(g, x, 16);
    y = g.in_layout(&y, true);
    for channels in [32, 16] {
        y = g.node(&y.with_channels(channels), format!("MatMul({y}, {})", g.weights(&[y.channels(), channels])));
        y = glue(g, &y, 2);
    }
    Some(g.in_layout(&y, false))
}

fn classifier(g: &mut Graph, x: &Value) -> Option<Value> {
    let (pooled, classes) = (windows::global_pool(g, x), g.random.channels());
    let flat = g.helper(format!("Flatten({pooled})"));
    let mut scores =
        g.helper(format!("Gemm<transB=1>({flat}, {}, {})", g.weights(&[classes, x.channels()]), g.weights(&[classes])));
    if g.random.percent(50) {
        scores = g.helper(format!("{}({scores}, {})", g.random.pick(&["Mul", "Add"]), g.weights(&[classes])));
    }
    g.output(&scores);
    Some(x.clone())
}

/// NaN or infinity must reach only the outputs that it did. The operators after it are linear, as kernels differ in
/// what the maximum of a NaN is.
fn spread_not_finite(g: &mut Graph, x: &Value) -> Option<Value> {
    let y = g.hidden(|g| {
        let y = elementwise::not_finite(g, x);
        let moves: [Motif; 5] =
            [|_, x| Some(x.clone()), movement::slice, movement::gather, movement::shuffle, windows::shrink];
        let y = g.random.pick(&moves)(g, &y)?;
        g.random.pick(&[convolutions::grouped, convolutions::depthwise, convolutions::any])(g, &y)
    })?;
    g.output(&y.name);
    Some(x.clone())
}
