//! Operators that keep a value's shape. None has a jump, at which rounding could change a result by much.

use crate::graph::{Graph, Value, joined};

pub fn any(g: &mut Graph, x: &Value) -> Value {
    match g.random.range(0, 9) {
        0..=4 => activation(g, x),
        5..=7 => arithmetic(g, x),
        _ => batch_normalization(g, x),
    }
}

pub fn unary(g: &mut Graph, op: &str, x: &Value) -> Value {
    g.node(x, format!("{op}({x})"))
}

/// Operands that commute come in either order.
pub fn binary(g: &mut Graph, op: &str, x: &Value, other: &str) -> Value {
    let swap = ["Add", "Mul", "Sum", "Max", "Min"].contains(&op) && g.random.percent(40);
    g.node(x, if swap { format!("{op}({other}, {x})") } else { format!("{op}({x}, {other})") })
}

fn with_number(g: &mut Graph, op: &str, x: &Value, number: f64) -> Value {
    binary(g, op, x, &g.scalar(number))
}

fn divided(g: &mut Graph, x: &Value, divisor: f64) -> Value {
    if g.random.percent(50) { with_number(g, "Div", x, divisor) } else { with_number(g, "Mul", x, 1.0 / divisor) }
}

fn clip(g: &mut Graph, x: &Value, low: Option<f64>, high: Option<f64>) -> Value {
    if g.opset >= 11 {
        let [low, high] = [low, high].map(|bound| bound.map_or("_".to_owned(), |bound| g.scalar(bound)));
        return g.node(x, format!("Clip({x}, {low}, {high})"));
    }
    let bounds = [("min", low), ("max", high)].map(|(name, bound)| bound.map(|bound| format!("{name}={bound:?}")));
    g.node(x, format!("Clip<{}>({x})", joined(bounds.iter().flatten())))
}

fn relu6(g: &mut Graph, x: &Value) -> Value {
    if g.opset < 8 || g.random.percent(70) {
        return clip(g, x, Some(0.0), Some(6.0));
    }
    let low = if g.random.percent(50) { unary(g, "Relu", x) } else { with_number(g, "Max", x, 0.0) };
    if g.random.percent(50) { with_number(g, "Min", &low, 6.0) } else { clip(g, &low, None, Some(6.0)) }
}

/// `Relu6(x + 3)`, or now and then something that only looks like it.
fn ramp(g: &mut Graph, x: &Value) -> Value {
    let shifted = with_number(g, "Add", x, if g.random.percent(90) { 3.0 } else { 2.5 });
    relu6(g, &shifted)
}

/// A value between 0 and 1.
pub fn gate(g: &mut Graph, x: &Value) -> Value {
    match g.random.range(0, 5) {
        0 => unary(g, "HardSigmoid", x),
        1 | 2 => unary(g, "HardSigmoid<alpha=0.16666667, beta=0.5>", x),
        3 => {
            let ramp = ramp(g, x);
            divided(g, &ramp, 6.0)
        }
        _ => unary(g, "Sigmoid", x),
    }
}

fn gelu(g: &mut Graph, x: &Value) -> Value {
    if g.opset >= 20 && g.random.percent(50) {
        return unary(g, g.random.pick(&["Gelu", r#"Gelu<approximate="tanh">"#]), x);
    }
    let curve = if g.opset >= 9 && g.random.percent(70) {
        let scaled = divided(g, x, std::f64::consts::SQRT_2);
        unary(g, "Erf", &scaled)
    } else {
        g.hidden(|g| {
            let cube = with_number(g, "Pow", x, 3.0);
            let term = with_number(g, "Mul", &cube, 0.044715);
            let sum = binary(g, "Add", x, &term.name);
            let scaled = with_number(g, "Mul", &sum, 0.7978846);
            unary(g, "Tanh", &scaled)
        })
    };
    let shifted = with_number(g, "Add", &curve, 1.0);
    let mut factors = g.random.shuffled(vec![x.name.clone(), shifted.name, g.scalar(0.5)]);
    let partial = g.node(x, format!("Mul({})", factors.split_off(1).join(", ")));
    binary(g, "Mul", &partial, &factors[0])
}

fn prelu(g: &mut Graph, x: &Value) -> Value {
    let slope = constant(g, x, -0.5, 1.5);
    match g.random.range(0, 3) {
        0 => {
            // As Keras spells it.
            let (positive, negated) = (unary(g, "Relu", x), unary(g, "Neg", x));
            let negative = unary(g, "Relu", &negated);
            let scaled = binary(g, "Mul", &negative, &slope);
            binary(g, g.random.pick(&["Add", "Sub"]), &positive, &scaled.name)
        }
        1 if g.opset >= 9 => {
            let (test, scaled) = (g.helper(format!("Greater({x}, {})", g.scalar(0.0))), binary(g, "Mul", x, &slope));
            g.node(x, format!("Where({test}, {x}, {scaled})"))
        }
        _ => binary(g, "PRelu", x, &slope),
    }
}

pub fn activation(g: &mut Graph, x: &Value) -> Value {
    match g.random.range(0, 19) {
        0..=4 => unary(g, "Relu", x),
        5 => relu6(g, x),
        6 => clip(g, x, g.random.pick(&[None, Some(-1.0), Some(0.25)]), g.random.pick(&[None, Some(0.5), Some(2.0)])),
        7 => unary(g, g.random.pick(&["LeakyRelu", "LeakyRelu<alpha=0.1>", "LeakyRelu<alpha=-0.5>"]), x),
        8 | 9 => gate(g, x),
        10..=12 => {
            let gate = gate(g, x);
            binary(g, "Mul", x, &gate.name)
        }
        13 if g.opset >= 14 => unary(g, "HardSwish", x),
        13 | 14 => {
            let ramp = ramp(g, x);
            let product = binary(g, "Mul", x, &ramp.name);
            divided(g, &product, 6.0)
        }
        15 => gelu(g, x),
        16 => prelu(g, x),
        17 if g.opset >= 18 && g.opset < 22 => unary(g, "Mish", x),
        _ => {
            let ops = [
                "Tanh", "Tanh", "Elu", "Selu", "Softplus", "Softsign", "Abs", "Neg", "Sin", "Cos", "Identity",
                "Dropout",
            ];
            unary(g, g.random.pick(&ops), x)
        }
    }
}

/// The shape of a constant with one element for each channel of `x`, with or without leading ones.
pub fn per_channel(g: &Graph, x: &Value) -> Vec<usize> {
    let dims = x.laid_out(|axis| if axis == 1 { x.channels() } else { 1 });
    dims[if g.random.percent(50) { x.place(1) } else { 0 }..].to_vec()
}

/// A constant that broadcasts to `x`: a scalar, one number a channel, or one for each place along the fixed axes.
fn constant(g: &Graph, x: &Value, low: f64, high: f64) -> String {
    let dims = match g.random.range(0, 9) {
        0..=2 => vec![1; g.random.pick(&[0, 0, 1, x.rank()])],
        3 => {
            let varies = |axis: usize| axis > 0 && x.dims[axis][0] == x.dims[axis][1] && g.random.percent(60);
            x.laid_out(|axis| if varies(axis) { x.least(axis) } else { 1 })
        }
        _ => per_channel(g, x),
    };
    g.uniform(&dims, low, high)
}

pub fn arithmetic(g: &mut Graph, x: &Value) -> Value {
    let op = g.random.pick(&["Add", "Add", "Mul", "Mul", "Mul", "Sub", "Div"]);
    let (low, high) = match op {
        "Div" => g.random.pick(&[(0.7, 2.0), (-2.0, -0.7)]),
        "Mul" => g.random.pick(&[(0.5, 1.5), (0.5, 1.5), (-1.5, 1.5), (-1.5, -0.5)]),
        _ => (-1.0, 1.0),
    };
    let operand = if op != "Div" && g.random.percent(6) {
        g.scalar(g.random.pick(&[0.0, 1.0]))
    } else {
        constant(g, x, low, high)
    };
    if op == "Sub" && g.random.percent(40) {
        g.node(x, format!("Sub({operand}, {x})"))
    } else {
        binary(g, op, x, &operand)
    }
}

pub fn batch_normalization(g: &mut Graph, x: &Value) -> Value {
    let scale = g.random.pick(&[(0.5, 1.5), (-1.5, 1.5)]);
    let operands =
        [scale, (-0.5, 0.5), (-0.5, 0.5), (0.5, 2.0)].map(|(low, high)| g.uniform(&[x.channels()], low, high));
    let op = g.random.pick(&["BatchNormalization", "BatchNormalization<epsilon=0.01>"]);
    let y = g.channels_first(x, |g, x| g.node(x, format!("{op}({x}, {})", operands.join(", "))));
    g.in_layout(&y, x.channels_last)
}

/// Normalizations, whose large epsilon keeps a flat input from amplifying rounding.
pub fn normalization(g: &mut Graph, x: &Value) -> Option<Value> {
    let operands = [(0.5, 1.5), (-0.5, 0.5)].map(|(low, high)| g.uniform(&[x.channels()], low, high)).join(", ");
    Some(match g.random.range(0, 4) {
        4 => g.channels_first(x, group_normalization),
        0 => g.channels_first(x, |g, x| g.node(x, format!("InstanceNormalization<epsilon=0.5>({x}, {operands})"))),
        1 if g.opset >= 17 => {
            let x = g.in_layout(x, true);
            g.node(&x, format!("LayerNormalization<epsilon=0.5>({x}, {operands})"))
        }
        _ => {
            let axis = g.axis(x, if g.random.percent(60) { 1 } else { g.random.range(1, x.rank() - 1) });
            g.node(x, format!("{}<axis={axis}>({x})", g.random.pick(&["Softmax", "Softmax", "Softmax", "LogSoftmax"])))
        }
    })
}

/// As PyTorch exports it.
fn group_normalization(g: &mut Graph, x: &Value) -> Value {
    let groups = g.random.divisor(x.channels());
    let operands = [(0.5, 1.5), (-0.5, 0.5)].map(|(low, high)| g.uniform(&[groups], low, high)).join(", ");
    let grouped = g.helper(format!("Reshape({x}, int64[3]{{0,{groups},-1}})"));
    let normalized = g.helper(format!("InstanceNormalization<epsilon=0.5>({grouped}, {operands})"));
    let shape = g.helper(format!("Shape({x})"));
    g.node(x, format!("Reshape({normalized}, {shape})"))
}

/// An operator that is finite on the real channels, and would not be on padding that holds zeros.
pub fn partial_function(g: &mut Graph, x: &Value) -> Option<Value> {
    let size = unary(g, g.random.pick(&["Abs", "Relu", "Sigmoid"]), x);
    let positive = binary(g, "Add", &size, &g.uniform(&per_channel(g, x), 0.5, 1.5));
    Some(match g.random.range(0, 5) {
        0 => binary(g, "Div", x, &positive.name),
        1 => with_number(g, "Pow", &positive, g.random.pick(&[-1.0, -0.5, 0.5])),
        2 => {
            let negative = unary(g, "Neg", &positive);
            unary(g, "Exp", &negative)
        }
        _ => unary(g, g.random.pick(&["Log", "Sqrt", "Reciprocal"]), &positive),
    })
}

/// NaN or infinity in some whole channels, so that rounding cannot move them.
pub fn not_finite(g: &mut Graph, x: &Value) -> Value {
    let op = g.random.pick(&["Log", "Sqrt", "Div"]);
    let numbers = (0..x.channels()).map(|_| {
        if g.random.percent(80) {
            2
        } else if op == "Div" {
            0
        } else {
            -2
        }
    });
    let constant = format!("{}{{{}}}", g.weights(&per_channel(g, x)), joined(numbers));
    let bounded = unary(g, "Tanh", x);
    if op == "Div" {
        let positive = with_number(g, "Add", &bounded, 2.0);
        return binary(g, op, &positive, &constant);
    }
    let shifted = binary(g, "Add", &bounded, &constant);
    unary(g, op, &shifted)
}
