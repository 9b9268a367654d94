//! Operators that move elements without changing them.

use crate::convolutions;
use crate::graph::{Graph, Value, ints, joined};
use crate::windows::resize_attributes;

/// Mostly the channels, and never the batch.
fn some_axis(g: &Graph, x: &Value) -> usize {
    if g.random.percent(65) { 1 } else { g.random.range(2, x.rank() - 1) }
}

pub fn concat_of(g: &mut Graph, parts: &[Value], axis: usize) -> Value {
    let mut y = parts[0].clone();
    y.dims[axis] = [0, 1].map(|run| parts.iter().map(|part| part.dims[axis][run]).sum());
    let parts: Vec<_> = parts.iter().map(|part| g.in_layout(part, y.channels_last)).collect();
    g.node(&y, format!("Concat<axis={}>({})", g.axis(&y, axis), joined(parts)))
}

pub fn concat(g: &mut Graph, x: &Value) -> Option<Value> {
    let axis = if g.random.percent(4) { 0 } else { some_axis(g, x) };
    let mut parts = vec![x.clone()];
    for _ in 0..g.random.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 3]) {
        let suits = |other: &Value| (0..x.rank()).all(|each| each == axis || other.dims[each] == x.dims[each]);
        let earlier = if g.random.percent(50) { g.earlier(x, suits) } else { None };
        let channels = if axis == 1 { g.random.channels() } else { x.channels() };
        parts.push(
            earlier.unwrap_or_else(|| {
                if g.random.percent(10) { x.clone() } else { convolutions::same_size(g, x, channels) }
            }),
        );
    }
    Some(concat_of(g, &g.random.shuffled(parts), axis))
}

/// Two or three parts of `x`, if `axis` is fixed and long enough.
pub fn split_along(g: &mut Graph, x: &Value, axis: usize) -> Option<Vec<Value>> {
    let ([size, other], count) = (x.dims[axis], g.random.pick(&[2, 2, 3]));
    if size != other || size < count {
        return None;
    }
    let is_even = size.is_multiple_of(count) && g.random.percent(60);
    let mut sizes = vec![size / count; count];
    if !is_even {
        sizes[0] = if size > 8 + count && g.random.percent(40) { 8 } else { g.random.range(1, size - count + 1) };
        sizes[1] = g.random.range(1, size - sizes[0] - (count - 2));
        sizes[count - 1] = size - sizes[..count - 1].iter().sum::<usize>();
    }
    let attribute = format!("axis={}", g.axis(x, axis));
    let call = match g.opset {
        18.. if is_even => format!("Split<{attribute}, num_outputs={count}>({x})"),
        _ if is_even => format!("Split<{attribute}>({x})"),
        _ => g.call_with_list(
            "Split",
            &[attribute],
            &x.name,
            "split",
            &sizes.iter().map(|&size| size as i64).collect::<Vec<_>>(),
            13,
        ),
    };
    let parts: Vec<_> = sizes.iter().map(|&size| Value { name: g.name(), ..x.resized(axis, |_| size) }).collect();
    g.draft.lines.push(format!("{} = {call}", joined(&parts)));
    g.draft.values.extend(parts.clone());
    Some(parts)
}

pub fn split(g: &mut Graph, x: &Value) -> Option<Value> {
    let parts = split_along(g, x, some_axis(g, x))?;
    if g.random.percent(50) {
        g.output(&g.random.pick(&parts).name);
    }
    Some(g.random.pick(&parts))
}

pub fn slice(g: &mut Graph, x: &Value) -> Option<Value> {
    let axes: Vec<usize> = if g.random.percent(25) { x.space().collect() } else { vec![some_axis(g, x)] };
    let (mut y, mut lists) = (x.clone(), [const { Vec::new() }; 4]);
    for axis in axes {
        let least = x.least(axis);
        let start = g.random.pick(&[0, 1, 8, least / 2, g.random.range(0, least)]).min(least - 1);
        let cut = g.random.pick(&[0, 1, g.random.range(0, least)]).min(least - start - 1);
        let step = if g.opset >= 10 { g.random.pick(&[1, 1, 1, 1, 1, 2, 2, 3, -1]) } else { 1 };
        let (first, end, len): (i64, i64, &dyn Fn(usize) -> usize) = match step {
            -1 => (-1 - cut as i64, i64::MIN + 1, &|size| size - cut),
            _ if g.random.percent(40) => (start as i64, (least - cut) as i64, &|_| least - cut - start),
            _ => (start as i64, if cut == 0 { i64::MAX } else { -(cut as i64) }, &|size| size - cut - start),
        };
        y = y.resized(axis, |size| len(size).div_ceil(i64::unsigned_abs(step) as usize));
        lists.iter_mut().zip([first, end, g.axis(x, axis), step]).for_each(|(list, item)| list.push(item));
    }
    if g.opset >= 10 {
        return Some(g.node(&y, format!("Slice({x}, {})", joined(lists.iter().map(|list| ints(list))))));
    }
    let [starts, ends, axes, _] = lists.map(joined);
    Some(g.node(&y, format!("Slice<starts=[{starts}], ends=[{ends}], axes=[{axes}]>({x})")))
}

pub fn gather(g: &mut Graph, x: &Value) -> Option<Value> {
    let axis = some_axis(g, x);
    let size = x.least(axis) as i64;
    let lowest = if g.opset >= 11 && g.random.percent(30) { -size } else { 0 };
    let indices: Vec<i64> = match g.random.percent(40) {
        true => g.random.shuffled((0..size).collect()),
        false => (0..g.random.range(1, 17))
            .map(|_| lowest + g.random.range(0, (size - lowest - 1) as usize) as i64)
            .collect(),
    };
    Some(g.node(
        &x.resized(axis, |_| indices.len()),
        format!("Gather<axis={}>({x}, {})", g.axis(x, axis), ints(&indices)),
    ))
}

pub fn pad(g: &mut Graph, x: &Value) -> Option<Value> {
    let modes = ["constant", "constant", "constant", "constant", "reflect", "edge", "wrap"];
    let mode = g.random.pick(&modes[..if g.opset >= 19 { 7 } else { 6 }]);
    let on_channels = g.random.percent(20);
    let amount = |axis: usize| match mode {
        _ if axis == 0 || (axis == 1) != on_channels => 0,
        "constant" if x.least(axis) > 2 && g.random.percent(5) => -1,
        "constant" => g.random.range(0, if on_channels { 9 } else { 2 }) as i64,
        _ => g.random.range(0, 2.min(x.least(axis) - 1)) as i64,
    };
    let pads: Vec<[i64; 2]> = (0..x.rank()).map(|axis| [amount(axis), amount(axis)]).collect();
    let y = (1..x.rank())
        .fold(x.clone(), |y, axis| y.resized(axis, |size| (size as i64 + pads[axis][0] + pads[axis][1]) as usize));
    let list = [0, 1].map(|end| x.laid_out(|axis| pads[axis][end])).concat();
    let value = if mode == "constant" { g.random.pick(&[0.0, 0.0, 0.0, 0.75]) } else { 0.0 };
    let text = match g.opset {
        ..=10 => format!("Pad<mode={mode:?}, pads=[{}], value={value:?}>({x})", joined(list)),
        _ if value == 0.0 && g.random.percent(60) => format!("Pad<mode={mode:?}>({x}, {})", ints(&list)),
        _ => format!("Pad<mode={mode:?}>({x}, {}, {})", ints(&list), g.scalar(value)),
    };
    Some(g.node(&y, text))
}

/// The size of `axis` as a vector of one element, computed as exporters do.
fn measured(g: &mut Graph, x: &Value, axis: usize) -> String {
    let place = x.place(axis);
    if g.opset >= 15 && g.random.percent(30) {
        return g.helper(format!("Shape<start={place}, end={}>({x})", place + 1));
    }
    let shape = g.helper(format!("Shape({x})"));
    if g.opset >= 10 && g.random.percent(30) {
        return g.helper(format!("Slice({shape}, {}, {})", ints(&[place]), ints(&[place + 1])));
    }
    let size = g.helper(format!("Gather({shape}, int64{{{place}}})"));
    g.helper(g.call_with_list("Unsqueeze", &[], &size, "axes", &[0], 13))
}

/// As [`measured`], or a constant where the size is fixed.
fn size_of(g: &mut Graph, x: &Value, axis: usize) -> String {
    if x.dims[axis][0] == x.dims[axis][1] && g.random.percent(80) {
        ints(&[x.least(axis)])
    } else {
        measured(g, x, axis)
    }
}

/// A shape with the batch and space of `x`, whose channels come first, and `channels` between them.
fn shape_with(g: &mut Graph, x: &Value, channels: &[usize]) -> String {
    if x.dims.iter().all(|extent| extent[0] == extent[1]) && g.random.percent(70) {
        let space = x.space().map(|axis| x.least(axis));
        return ints(&[x.least(0)].iter().chain(channels).copied().chain(space).collect::<Vec<_>>());
    }
    let mut parts =
        vec![if g.random.percent(30) { ints(&[g.random.pick(&[0, -1])]) } else { size_of(g, x, 0) }, ints(channels)];
    parts.extend(x.space().map(|axis| size_of(g, x, axis)));
    g.helper(format!("Concat<axis=0>({})", joined(parts)))
}

pub fn shuffle(g: &mut Graph, x: &Value) -> Option<Value> {
    let groups =
        if x.channels().is_multiple_of(2) && g.random.percent(50) { 2 } else { g.random.divisor(x.channels()) };
    Some(g.channels_first(x, |g, x| {
        let (apart, whole) = (shape_with(g, x, &[groups, x.channels() / groups]), shape_with(g, x, &[x.channels()]));
        let grouped = g.helper(format!("Reshape({x}, {apart})"));
        let swapped = g.helper(format!("Transpose<perm=[0,2,1,{}]>({grouped})", joined(3..=x.rank())));
        g.node(x, format!("Reshape({swapped}, {whole})"))
    }))
}

/// Space as one axis and back, with an operator between.
pub fn flattened(g: &mut Graph, x: &Value) -> Option<Value> {
    let x = g.in_layout(x, false);
    let flat = g.helper(format!("Reshape({x}, int64[3]{{0,0,-1}})"));
    let changed =
        g.helper(format!("{}({flat})", g.random.pick(&["Identity", "Relu", "Softmax<axis=2>", "Softmax<axis=1>"])));
    let shape = if g.random.percent(50) { g.helper(format!("Shape({x})")) } else { shape_with(g, &x, &[x.channels()]) };
    Some(g.node(&x, format!("Reshape({changed}, {shape})")))
}

/// `x` at the space of `like`, by sizes that the graph computes.
pub fn resize_like(g: &mut Graph, x: &Value, like: &Value) -> Option<Value> {
    let absent = if g.opset < 13 { "float[0]" } else { "_" };
    let build = |g: &mut Graph, x: &Value| {
        let y = Value { dims: [&x.dims[..2], &like.dims[2..]].concat(), ..x.clone() };
        let sizes: Vec<_> = (0..x.rank()).map(|axis| size_of(g, if axis < 2 { x } else { like }, axis)).collect();
        let sizes = g.helper(format!("Concat<axis=0>({})", joined(sizes)));
        let attributes = resize_attributes(g, g.random.pick(&["nearest", "linear"]));
        g.node(&y, format!("Resize<{attributes}>({x}, {absent}, {absent}, {sizes})"))
    };
    (g.opset >= 11).then(|| g.channels_first(x, build))
}

pub fn depth_to_space(g: &mut Graph, x: &Value) -> Option<Value> {
    let block = g.random.pick(&[2, 2, 2, 3]);
    let area = block * block;
    let fits = x.channels().is_multiple_of(area);
    let x = if fits { x.clone() } else { convolutions::same_size(g, x, area * g.random.pick(&[1, 3, 4, 8, 16])) };
    let mode = if g.opset >= 11 { g.random.pick(&["", r#", mode="DCR""#, r#", mode="CRD""#]) } else { "" };
    let build = |g: &mut Graph, x: &Value| {
        let y = x.with_channels(x.channels() / area).with_space(|_, size| size * block);
        g.node(&y, format!("DepthToSpace<blocksize={block}{mode}>({x})"))
    };
    (x.rank() == 4).then(|| g.channels_first(&x, build))
}

fn can_tile(x: &Value, block: usize) -> bool {
    x.rank() == 4 && x.dims[2..].iter().flatten().all(|size| size.is_multiple_of(block))
}

pub fn space_to_depth(g: &mut Graph, x: &Value) -> Option<Value> {
    let block = g.random.pick(&[2, 2, 2, 3]);
    let build = |g: &mut Graph, x: &Value| {
        let y = x.with_channels(x.channels() * block * block).with_space(|_, size| size / block);
        g.node(&y, format!("SpaceToDepth<blocksize={block}>({x})"))
    };
    can_tile(x, block).then(|| g.channels_first(x, build))
}

/// A dilated convolution as TensorFlow spells it: tiles move to the batch, and back afterwards.
pub fn space_to_batch(g: &mut Graph, x: &Value) -> Option<Value> {
    if !can_tile(x, 2) {
        return None;
    }
    let around = |g: &mut Graph, op: &str, x: &Value, y: &Value| {
        let there = g.helper(format!("Transpose<perm=[{}]>({x})", joined([1, 0, 2, 3].map(|axis| x.place(axis)))));
        let moved = g.helper(format!("{op}<blocksize=2>({there})"));
        g.node(y, format!("Transpose<perm=[{}]>({moved})", joined(y.laid_out(|axis| [1, 0, 2, 3][axis]))))
    };
    let tiles = around(g, "SpaceToDepth", x, &x.resized(0, |batch| batch * 4).with_space(|_, size| size / 2));
    let convolved = convolutions::same_size(g, &tiles, x.channels());
    Some(around(g, "DepthToSpace", &convolved, x))
}

/// A Transpose that is no change of layout.
pub fn swap_axes(g: &mut Graph, x: &Value) -> Option<Value> {
    let (a, b) = (g.random.range(1, x.rank() - 2), x.rank() - 1);
    let mut y = x.clone();
    y.dims.swap(a, b);
    let perm = x.laid_out(|axis| {
        x.place(if axis == a {
            b
        } else if axis == b {
            a
        } else {
            axis
        })
    });
    (y.dims[1][0] == y.dims[1][1]).then(|| g.node(&y, format!("Transpose<perm=[{}]>({x})", joined(perm))))
}

/// `x` in any order of its axes and one more, as an output.
pub fn permuted(g: &mut Graph, x: &Value) -> Option<Value> {
    let wide = g.helper(g.call_with_list("Unsqueeze", &[], &x.name, "axes", &[g.random.range(1, x.rank()) as i64], 13));
    let mut perm = g.random.shuffled((0..=x.rank()).collect());
    if g.random.percent(60) {
        perm.sort_by_key(|&axis| axis != 0);
    }
    let permuted = g.helper(format!("Transpose<perm=[{}]>({wide})", joined(perm)));
    g.output(&permuted);
    Some(x.clone())
}

/// A 1-D map as a 2-D one of height or width 1, around a convolution.
pub fn unsqueezed(g: &mut Graph, x: &Value) -> Option<Value> {
    let (mut wide, axis) = (x.clone(), g.random.range(2, 3));
    wide.dims.insert(axis, [1; 2]);
    (x.rank() == 3).then(|| {
        let (place, channels) = ([wide.place(axis) as i64], g.random.channels());
        let convolved = g.hidden(|g| {
            let wide = g.node(&wide, g.call_with_list("Unsqueeze", &[], &x.name, "axes", &place, 13));
            convolutions::same_size(g, &wide, channels)
        });
        g.node(&x.with_channels(channels), g.call_with_list("Squeeze", &[], &convolved.name, "axes", &place, 13))
    })
}
