//! What networks end in: a few channels, an upsampled map, or a short axis reduced. Each gives an output of its own.

use crate::convolutions::{dense, pointwise};
use crate::elementwise::activation;
use crate::graph::{Graph, Value};
use crate::windows::Window;

pub fn thin(g: &mut Graph, x: &Value) -> Option<Value> {
    let wide = pointwise(g, x, g.random.pick(&[9, 18, 32, 40]));
    let wide = activation(g, &wide);
    let y = dense(g, &wide, Window::any(g, &wide, &[2, 3, 3, 5], true), g.random.range(1, 3));
    g.output(&y.name);
    Some(x.clone())
}

/// A ConvTranspose whose windows tile its output.
fn tiling(g: &mut Graph, x: &Value, channels: usize) -> Value {
    let side = g.random.pick(&[1, 2, 2, 3]);
    let (weight, bias) = (g.weights(&[x.channels(), channels, side, side]), g.weights(&[channels]));
    let y = x.with_channels(channels).with_space(|_, size| size * side);
    g.node(&y, format!("ConvTranspose<strides=[{side},{side}]>({x}, {weight}, {bias})"))
}

pub fn upsampled(g: &mut Graph, x: &Value) -> Option<Value> {
    (x.rank() == 4 && !x.channels_last).then_some(())?;
    let y = g.hidden(|g| {
        let mut y = tiling(g, x, g.random.channels());
        if g.random.percent(70) {
            y = activation(g, &y);
        }
        let channels = g.random.range(1, 5);
        if g.random.percent(60) { tiling(g, &y, channels) } else { pointwise(g, &y, channels) }
    });
    g.output(&y.name);
    Some(x.clone())
}

pub fn segmentation(g: &mut Graph, x: &Value) -> Option<Value> {
    (x.rank() == 4 && !x.channels_last && g.opset >= 13).then_some(())?;
    let classes = pointwise(g, x, g.random.channels());
    let (rows, columns) = (g.random.range(1, 3), g.random.pick(&[1, 4, 8, 16]));
    let coordinates = g.random.pick(&["half_pixel", "asymmetric", "align_corners"]);
    let mode = if coordinates == "half_pixel" && g.random.percent(50) { "nearest" } else { "linear" };
    let y = g.helper(format!(
        "Resize<mode={mode:?}, coordinate_transformation_mode={coordinates:?}>({classes}, _, float[4]{{1,1,{rows},{columns}}})"
    ));
    g.output(&y);
    Some(x.clone())
}

pub fn reduced(g: &mut Graph, x: &Value) -> Option<Value> {
    let few = pointwise(g, x, g.random.range(2, 4));
    let repeats = few.laid_out(|axis| if axis + 1 == few.rank() { 24 } else { 1 });
    let long = g.helper(format!("Tile({few}, {})", crate::graph::ints(&repeats)));
    let (op, since) = g.random.pick(&[("ReduceSum", 13), ("ReduceMax", 18)]);
    let keeps = [format!("keepdims={}", g.random.range(0, 1))];
    let y = g.helper(g.call_with_list(op, &keeps, &long, "axes", &[g.axis(&few, 1)], since));
    g.output(&y);
    Some(x.clone())
}
