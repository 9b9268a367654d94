//! Convolutions of every kind.

use crate::graph::{Graph, Value, ints, joined};
use crate::windows::Window;

const KERNELS: [usize; 12] = [1, 1, 1, 2, 3, 3, 3, 3, 3, 4, 5, 7];

/// The shape of a convolution, apart from its input.
struct Conv {
    window: Window,
    channels: usize,
    group: usize,
}

impl Conv {
    fn filter(&self, x: &Value) -> Vec<usize> {
        [&[self.channels, x.channels() / self.group], &self.window.kernel[..]].concat()
    }

    fn add(&self, g: &mut Graph, x: &Value) -> Value {
        self.add_with(g, x, &g.weights(&self.filter(x)))
    }

    fn add_with(&self, g: &mut Graph, x: &Value, filter: &str) -> Value {
        let mut attributes = self.window.attributes();
        if g.random.percent(30) {
            attributes.retain(|attribute| !attribute.starts_with("kernel_shape"));
        }
        attributes.extend((self.group > 1).then(|| format!("group={}", self.group)));
        let bias = bias(g, self.channels);
        g.channels_first(x, |g, x| {
            let y = self.window.over(x, false).with_channels(self.channels);
            g.node(&y, format!("Conv<{}>({x}, {filter}{bias})", joined(attributes)))
        })
    }
}

fn bias(g: &Graph, channels: usize) -> String {
    if g.random.percent(70) { format!(", {}", g.uniform(&[channels], -0.5, 0.5)) } else { String::new() }
}

pub fn dense(g: &mut Graph, x: &Value, window: Window, channels: usize) -> Value {
    Conv { window, channels, group: 1 }.add(g, x)
}

pub fn pointwise(g: &mut Graph, x: &Value, channels: usize) -> Value {
    dense(g, x, Window::same(x, 1), channels)
}

/// A convolution that keeps the space of `x`, and its layout.
pub fn same_size(g: &mut Graph, x: &Value, channels: usize) -> Value {
    let group = if channels == x.channels() && g.random.percent(30) { channels } else { 1 };
    let y = Conv { window: Window::same(x, g.random.pick(&[1, 1, 1, 3, 3, 3, 2, 5])), channels, group }.add(g, x);
    g.in_layout(&y, x.channels_last)
}

pub fn any(g: &mut Graph, x: &Value) -> Option<Value> {
    let kernels: &[usize] = if x.rank() == 3 && g.random.percent(30) { &[11, 13, 16, 25] } else { &KERNELS };
    Some(dense(g, x, Window::any(g, x, kernels, true), g.random.channels()))
}

pub fn grouped(g: &mut Graph, x: &Value) -> Option<Value> {
    let group = g.random.divisor(x.channels());
    let each = g.random.pick(&[x.channels() / group, x.channels() / group, 1, 2, 3, 4, 8, 16]);
    Some(Conv { window: Window::any(g, x, &KERNELS, true), channels: group * each, group }.add(g, x))
}

pub fn depthwise(g: &mut Graph, x: &Value) -> Option<Value> {
    let (group, multiplier) = (x.channels(), g.random.pick(&[1, 1, 1, 1, 2, 3, 4, 8]));
    let conv = Conv { window: Window::any(g, x, &KERNELS, true), channels: group * multiplier, group };
    if x.rank() != 4 || g.random.percent(75) {
        return Some(conv.add(g, x));
    }
    // TensorFlow stores the filter as HWIM.
    let kernel = &conv.window.kernel;
    let stored = g.uniform(&[kernel[0], kernel[1], group, multiplier], -0.5, 0.5);
    let merged = g.helper(format!("Reshape({stored}, {})", ints(&[kernel[0], kernel[1], 1, conv.channels])));
    let filter = g.helper(format!("Transpose<perm=[3,2,0,1]>({merged})"));
    Some(conv.add_with(g, x, &filter))
}

/// One filter in two convolutions, whose groups and windows may differ.
pub fn shared_filter(g: &mut Graph, x: &Value) -> Option<Value> {
    let group = g.random.pick(&[1, 1, x.channels()]);
    let mut conv = Conv { window: Window::same(x, g.random.pick(&[1, 3])), channels: x.channels(), group };
    let filter = g.helper(g.weights(&conv.filter(x)));
    let first = conv.add_with(g, x, &filter);
    let between = crate::elementwise::any(g, &first);
    conv.window = conv.window.strided(g.random.pick(&[1, 1, 2]));
    Some(conv.add_with(g, &between, &filter))
}

/// A convolution behind quantization. It reads only the graph's input, where no rounding can tip a value over a step.
pub fn quantized(g: &mut Graph, x: &Value) -> Option<Value> {
    if g.opset < 10 || g.float != "float" || x.name != "x" {
        return None;
    }
    let conv = Conv { window: Window::same(x, 1), channels: g.random.range(1, 17), group: 1 };
    let dims = conv.filter(x);
    let levels = joined((0..dims.iter().product()).map(|_: usize| g.random.range(0, 200) as i64 - 100));
    let step = g.scalar(1.0 / (60.0 * (x.channels() as f64).sqrt()));
    let filter = g.helper(format!("DequantizeLinear(int8[{}]{{{levels}}}, {step}, int8{{0}})", joined(&dims)));
    let bytes = g.helper(format!("QuantizeLinear({x}, float{{0.03125}}, uint8{{128}})"));
    let rounded = g.node(x, format!("DequantizeLinear({bytes}, float{{0.03125}}, uint8{{128}})"));
    Some(conv.add_with(g, &rounded, &filter))
}

/// The runtime's own form of a convolution with an activation.
pub fn fused(g: &mut Graph, x: &Value) -> Option<Value> {
    let (window, channels) = (Window::any(g, x, &KERNELS, true), g.random.channels());
    let activation = g.random.pick(&[r#""Relu""#, r#""Tanh""#, r#""LeakyRelu", activation_params=[0.1]"#]);
    let conv = Conv { window, channels, group: 1 };
    let operands = g.weights(&conv.filter(x)) + &bias(g, channels);
    let attributes = format!("{}, activation={activation}", joined(conv.window.attributes()));
    let build = |g: &mut Graph, x: &Value| {
        let y = conv.window.over(x, false).with_channels(channels);
        g.node(&y, format!("com.microsoft.FusedConv<{attributes}>({x}, {operands})"))
    };
    (g.float == "float").then(|| g.channels_first(x, build))
}

pub fn transposed(g: &mut Graph, x: &Value) -> Option<Value> {
    let (kernel, stride) =
        g.random.pick(&[(2, 2), (2, 2), (4, 2), (3, 2), (3, 1), (1, 1), (1, 2), (3, 3), (5, 2), (8, 4)]);
    let mut window = Window::same(x, kernel).strided(stride);
    let mut extra = Vec::new();
    for axis in 0..window.kernel.len() {
        if g.random.percent(15) {
            (window.kernel[axis], window.strides[axis]) = (g.random.range(1, 4), g.random.range(1, 3));
        }
        window.dilations[axis] = if g.random.percent(8) { 2 } else { 1 };
        let (usual, most) = (window.kernel[axis].saturating_sub(window.strides[axis]) / 2, window.kernel[axis] / 2);
        window.pads[axis] = if g.random.percent(70) { [usual; 2] } else { [0; 2].map(|_| g.random.range(0, most)) };
        extra.push(if g.random.percent(25) { g.random.range(0, window.strides[axis] - 1) } else { 0 });
    }
    let size = |axis: usize, size: usize| {
        ((size - 1) * window.strides[axis] + window.span(axis) + extra[axis])
            .saturating_sub(window.pads[axis].iter().sum())
    };
    let group = if g.random.percent(25) { g.random.divisor(x.channels()) } else { 1 };
    let each = if group == 1 { g.random.channels() } else { g.random.pick(&[1, 2, x.channels() / group]) };
    let taps = window.kernel.iter().zip(&window.strides).map(|(kernel, &stride)| kernel.div_ceil(stride));
    let bound = (3.0 / (taps.product::<usize>() * x.channels() / group) as f64).sqrt();
    let filter = g.uniform(&[&[x.channels(), each], &window.kernel[..]].concat(), -bound, bound);
    let attributes = format!("{}, group={group}, output_padding=[{}]", joined(window.attributes()), joined(&extra));
    let build = |g: &mut Graph, x: &Value| {
        let y = x.with_space(size).with_channels(group * each);
        g.node(&y, format!("ConvTranspose<{attributes}>({x}, {filter}{})", bias(g, group * each)))
    };
    x.space().all(|axis| size(axis - 2, x.least(axis)) > 0).then(|| g.channels_first(x, build))
}

/// A dense layer on the channels, as ConvNeXt and classifiers have.
pub fn linear(g: &mut Graph, x: &Value) -> Option<Value> {
    let (x, channels) = (g.in_layout(x, true), g.random.channels());
    let bound = (3.0 / x.channels() as f64).sqrt();
    let y = g.node(
        &x.with_channels(channels),
        format!("MatMul({x}, {})", g.uniform(&[x.channels(), channels], -bound, bound)),
    );
    Some(g.node(&y, format!("Add({y}, {})", g.uniform(&[channels], -0.5, 0.5))))
}
