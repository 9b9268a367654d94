//! Sliding windows, pools and resizing.

use crate::graph::{Graph, Value, ints, joined};

/// A window, with one entry for each spatial axis.
#[derive(Clone)]
pub struct Window {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads: Vec<[usize; 2]>,
    /// `SAME_UPPER` or `SAME_LOWER`, which replace `pads`, or `VALID`.
    pub auto_pad: Option<&'static str>,
}

impl Window {
    /// A square window that keeps the size of `x`.
    pub fn same(x: &Value, kernel: usize) -> Self {
        let axes = x.space().len();
        let pads = vec![[(kernel - 1) / 2, kernel / 2]; axes];
        Self { kernel: vec![kernel; axes], strides: vec![1; axes], dilations: vec![1; axes], pads, auto_pad: None }
    }

    pub fn strided(self, stride: usize) -> Self {
        Self { strides: vec![stride; self.kernel.len()], ..self }
    }

    /// Any window that fits in `x`.
    pub fn any(g: &Graph, x: &Value, kernels: &[usize], may_dilate: bool) -> Self {
        let random = &g.random;
        let each = |choices: &[usize]| {
            let (common, differ) = (random.pick(choices), random.percent(20));
            x.space().map(|_| if differ { random.pick(choices) } else { common }).collect::<Vec<_>>()
        };
        loop {
            let (kernel, strides) = (each(kernels), each(&[1, 1, 1, 1, 2, 2, 3]));
            let dilations = each(if may_dilate { &[1, 1, 1, 1, 1, 2, 3] } else { &[1] });
            let style = random.range(0, 9);
            let pad = |(&kernel, &dilation): (&usize, &usize)| match style {
                0..=3 => [(kernel - 1) * dilation / 2; 2],
                4 | 5 => [random.range(0, kernel), random.range(0, kernel - 1)],
                _ => [0; 2],
            };
            let pads = kernel.iter().zip(&dilations).map(pad).collect();
            // The runtime refuses SAME with dilations.
            let auto_pad = match style {
                7 => Some("VALID"),
                8 | 9 if dilations.iter().all(|&dilation| dilation == 1) => {
                    Some(random.pick(&["SAME_UPPER", "SAME_LOWER"]))
                }
                _ => None,
            };
            let window = Self { kernel, strides, dilations, pads, auto_pad };
            if window.is_same() || x.space().all(|axis| window.padded(axis - 2, x.least(axis)) >= window.span(axis - 2))
            {
                return window;
            }
        }
    }

    fn is_same(&self) -> bool {
        self.auto_pad.is_some_and(|mode| mode != "VALID")
    }

    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    fn padded(&self, axis: usize, size: usize) -> usize {
        size + self.pads[axis][0] + self.pads[axis][1]
    }

    pub fn over(&self, x: &Value, ceil: bool) -> Value {
        x.with_space(|axis, size| match self.strides[axis] {
            stride if self.is_same() => size.div_ceil(stride),
            stride if ceil => (self.padded(axis, size) - self.span(axis)).div_ceil(stride) + 1,
            stride => (self.padded(axis, size) - self.span(axis)) / stride + 1,
        })
    }

    /// Attributes that hold their defaults are left out, but for `kernel_shape`.
    pub fn attributes(&self) -> Vec<String> {
        let pads = (0..2).flat_map(|end| self.pads.iter().map(move |pads| pads[end])).collect();
        let lists = [
            ("kernel_shape", &self.kernel, 0),
            ("strides", &self.strides, 1),
            ("dilations", &self.dilations, 1),
            ("pads", &pads, 0),
        ];
        let stated = lists.into_iter().filter(|(_, list, default)| list.iter().any(|item| item != default));
        let auto_pad = self.auto_pad.map(|mode| format!("auto_pad={mode:?}"));
        stated.map(|(name, list, _)| format!("{name}=[{}]", joined(list))).chain(auto_pad).collect()
    }
}

pub fn pool(g: &mut Graph, x: &Value) -> Option<Value> {
    let op = g.random.pick(&["MaxPool", "AveragePool"]);
    let window = Window::any(g, x, &[1, 2, 2, 3, 3, 3, 5], g.opset >= if op == "MaxPool" { 10 } else { 19 });
    let ceil = g.opset >= 10 && window.auto_pad.is_none() && g.random.percent(30);
    let all = |holds: &dyn Fn(usize) -> bool| x.space().all(|axis| holds(axis - 2));
    // The runtime refuses a pad as large as the kernel, and a window that sees only padding has no meaning.
    let is_sound = all(&|axis| {
        window.pads[axis].iter().all(|&pad| pad < window.kernel[axis])
            && window.dilations[axis] <= x.least(axis + 2)
            && (!window.is_same() || window.strides[axis] <= window.kernel[axis])
    });
    let mut attributes = window.attributes();
    attributes.extend(ceil.then(|| "ceil_mode=1".to_owned()));
    attributes.extend((op == "AveragePool" && g.random.percent(50)).then(|| "count_include_pad=1".to_owned()));
    let build = |g: &mut Graph| {
        g.channels_first(x, |g, x| g.node(&window.over(x, ceil), format!("{op}<{}>({x})", joined(&attributes))))
    };
    if is_sound && ceil && !all(&|axis| window.strides[axis] + window.pads[axis][1] <= window.kernel[axis]) {
        // The last window may be dropped, and shape inference may not know, so nothing is built on the result.
        let y = g.hidden(build);
        g.output(&y.name);
        return Some(x.clone());
    }
    is_sound.then(|| build(g))
}

/// An average over tiles that do not overlap.
pub fn shrink(g: &mut Graph, x: &Value) -> Option<Value> {
    let size = g.random.pick(&[2, 2, 3]);
    let window = Window { pads: vec![[0; 2]; x.space().len()], ..Window::same(x, size).strided(size) };
    let build = |g: &mut Graph, x: &Value| {
        g.node(&window.over(x, false), format!("AveragePool<{}>({x})", joined(window.attributes())))
    };
    x.space().all(|axis| x.least(axis) >= size).then(|| g.channels_first(x, build))
}

/// A mean or maximum over all of space.
pub fn global_pool(g: &mut Graph, x: &Value) -> Value {
    let point = |x: &Value| x.with_space(|_, _| 1);
    if g.random.percent(50) {
        let op = g.random.pick(&["GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"]);
        return g.channels_first(x, |g, x| g.node(&point(x), format!("{op}({x})")));
    }
    let axes: Vec<_> = x.space().map(|axis| g.axis(x, axis)).collect();
    let op = g.random.pick(&["ReduceMean", "ReduceMean", "ReduceMax"]);
    if g.random.percent(70) {
        return g.node(&point(x), g.call_with_list(op, &[], &x.name, "axes", &axes, 18));
    }
    let flat = g.helper(g.call_with_list(op, &["keepdims=0".to_owned()], &x.name, "axes", &axes, 18));
    g.node(&point(x), g.call_with_list("Unsqueeze", &[], &flat, "axes", &axes, 13))
}

pub fn resize(g: &mut Graph, x: &Value) -> Option<Value> {
    let common = g.random.pick(&[2.0, 2.0, 2.0, 2.0, 3.0, 4.0, 1.5, 0.5]);
    let factors: Vec<f64> =
        x.space().map(|_| if g.random.percent(85) { common } else { g.random.pick(&[1.0, 2.0, 3.0]) }).collect();
    let scaled = |x: &Value| x.with_space(|axis, size| (size as f64 * factors[axis]) as usize);
    if x.space().any(|axis| scaled(x).least(axis) == 0) || (g.opset < 10 && factors.contains(&0.5)) {
        return None;
    }
    let may_be_cubic = g.opset >= 11 && x.rank() == 4 && !x.channels_last && g.random.percent(8);
    let mode = if may_be_cubic { "cubic" } else { g.random.pick(&["nearest", "nearest", "linear"]) };
    let build = |g: &mut Graph, x: &Value| {
        let y = scaled(x);
        let scales = joined(x.laid_out(|axis| format!("{:?}", if axis < 2 { 1.0 } else { factors[axis - 2] })));
        let tensor = format!("float[{}]{{{scales}}}", x.rank());
        let text = match g.opset {
            ..=8 => format!("Upsample<mode={mode:?}, scales=[{scales}]>({x})"),
            9 => format!("Upsample<mode={mode:?}>({x}, {tensor})"),
            10 => format!("Resize<mode={mode:?}>({x}, {tensor})"),
            _ => {
                let absent = if g.opset < 13 { "float[0]" } else { "_" };
                let is_static = y.dims.iter().all(|extent| extent[0] == extent[1]);
                let sizes = ints(&y.laid_out(|axis| y.dims[axis][0]));
                let target = if is_static && g.random.percent(50) { format!("{absent}, {sizes}") } else { tensor };
                format!("Resize<{}>({x}, {absent}, {target})", resize_attributes(g, mode))
            }
        };
        g.node(&y, text)
    };
    Some(if x.rank() == 4 && g.opset >= 11 && g.random.percent(40) { build(g, x) } else { g.channels_first(x, build) })
}

pub fn resize_attributes(g: &Graph, mode: &str) -> String {
    let mut attributes = vec![format!("mode={mode:?}")];
    if g.random.percent(80) {
        let transform =
            g.random.pick(&["asymmetric", "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]);
        attributes.push(format!("coordinate_transformation_mode={transform:?}"));
    }
    if mode == "nearest" && g.random.percent(80) {
        let rounding = g.random.pick(&["floor", "floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]);
        attributes.push(format!("nearest_mode={rounding:?}"));
    }
    joined(attributes)
}
