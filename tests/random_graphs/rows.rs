//! Rows of tokens, and their products with constant matrices, as in a transformer.

use crate::convolutions::{pointwise, same_size};
use crate::graph::{Graph, Value};

/// The products give an output of their own.
pub fn transformer(g: &mut Graph, x: &Value) -> Option<Value> {
    let width = g.random.pick(&[8, 16, 16, 32]);
    let map = g.hidden(|g| {
        let map = pointwise(g, x, width);
        g.in_layout(&map, true)
    });
    let rank = g.random.range(2, 4).min(map.rank());
    let mut rows = match rank {
        _ if rank == map.rank() => map.name,
        2 => g.helper(format!("Reshape({map}, int64[2]{{-1,{width}}})")),
        _ => g.helper(format!("Reshape({map}, int64[3]{{0,-1,{width}}})")),
    };
    for _ in 0..g.random.range(1, 3) {
        let hidden = g.random.pick(&[16, 24, 48, 20]);
        let wide = linear(g, &rows, rank, [width, hidden]);
        let mut bent = bend(g, &wide);
        if g.random.percent(25) {
            let gate = linear(g, &rows, rank, [width, hidden]);
            bent = g.helper(format!("Mul({bent}, {gate})"));
        }
        let narrow = linear(g, &bent, rank, [hidden, width]);
        if g.random.percent(15) {
            g.output(&g.random.pick(&[wide, bent, narrow.clone()]));
        }
        let op = g.random.pick(&["Add", "Add", "Sum", "Sub"]);
        rows = if g.random.percent(70) { g.helper(format!("{op}({rows}, {narrow})")) } else { narrow };
        if g.opset >= 17 && g.random.percent(50) {
            rows = g.helper(format!("LayerNormalization({rows}, {})", g.uniform(&[width], 0.5, 1.5)));
        }
    }
    g.output(&rows);
    Some(x.clone())
}

fn linear(g: &mut Graph, rows: &str, rank: usize, [inputs, outputs]: [usize; 2]) -> String {
    let (bias, bound) = (g.weights(&[outputs]), (inputs as f64).sqrt().recip());
    let matrix = g.uniform(&[inputs, outputs], -bound, bound);
    match g.random.range(0, 4) {
        0 if rank == 2 => g.helper(format!("Gemm({rows}, {matrix}, {bias})")),
        1 if rank == 2 => g.helper(format!("Gemm<transB=1>({rows}, {}, {bias})", g.weights(&[outputs, inputs]))),
        choice => {
            let product = g.helper(format!("MatMul({rows}, {matrix})"));
            match choice {
                2 => product,
                3 => g.helper(format!("Add({bias}, {product})")),
                _ => g.helper(format!("Add({product}, {bias})")),
            }
        }
    }
}

fn bend(g: &mut Graph, rows: &str) -> String {
    match g.random.range(0, 3) {
        0 => g.helper(format!("Relu({rows})")),
        1 => g.helper(format!("Tanh({rows})")),
        2 if g.opset >= 9 => {
            let scaled = g.helper(format!("Div({rows}, {})", g.scalar(std::f64::consts::SQRT_2)));
            let erf = g.helper(format!("Erf({scaled})"));
            let shifted = g.helper(format!("Add({erf}, {})", g.scalar(1.0)));
            let twice = g.helper(format!("Mul({rows}, {shifted})"));
            g.helper(format!("Mul({twice}, {})", g.scalar(0.5)))
        }
        _ => {
            let gate = g.helper(format!("Sigmoid({rows})"));
            g.helper(format!("Mul({rows}, {gate})"))
        }
    }
}

/// A map as tokens and back, between convolutions, as vision transformers have it.
pub fn tokens(g: &mut Graph, x: &Value) -> Option<Value> {
    let x = (x.rank() == 4).then(|| g.in_layout(x, false))?;
    let map = same_size(g, &x, g.random.channels());
    let (channels, shape) = (map.channels(), g.helper(format!("Shape({map})")));
    let depth = if g.random.percent(80) { channels } else { 0 };
    let flat = g.helper(format!("Reshape({map}, int64[3]{{0,{depth},-1}})"));
    let tokens = g.helper(format!("Transpose<perm=[0,2,1]>({flat})"));
    let changed = g.helper(format!("Add({tokens}, {})", g.uniform(&[channels], -0.5, 0.5)));
    let swapped = g.helper(format!("Transpose<perm=[0,2,1]>({changed})"));
    let again = g.node(&map, format!("Reshape({swapped}, {shape})"));
    Some(same_size(g, &again, g.random.channels()))
}
