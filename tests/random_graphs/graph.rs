//! Writing a graph in the text form, while tracking each value's shape in every run.

use std::fmt::Display;

use nchwc_opt::runtime::Shapes;

use crate::motifs;
use crate::random::Random;

/// The size of an axis in each of the two runs.
pub type Extent = [usize; 2];

/// A step that passes these limits is taken back.
const MOST_CHANNELS: usize = 160;
const MOST_ELEMENTS: usize = 60_000;

pub struct Sample {
    pub text: String,
    pub runs: Vec<Shapes>,
    pub empty_batch: Option<Shapes>,
}

/// A feature map. Its elements are finite and not far from 1 in size.
#[derive(Clone)]
pub struct Value {
    pub name: String,
    /// Batch, channels and space, in this order whatever the layout.
    pub dims: Vec<Extent>,
    pub channels_last: bool,
}

impl Value {
    pub fn channels(&self) -> usize {
        self.dims[1][0]
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn space(&self) -> std::ops::Range<usize> {
        2..self.rank()
    }

    /// The size of `axis` in the run where it is smallest.
    pub fn least(&self, axis: usize) -> usize {
        self.dims[axis][0].min(self.dims[axis][1])
    }

    /// Where the layout puts `axis`.
    pub fn place(&self, axis: usize) -> usize {
        match axis {
            1 if self.channels_last => self.rank() - 1,
            2.. if self.channels_last => axis - 1,
            _ => axis,
        }
    }

    /// One item for each axis, in the layout's order.
    pub fn laid_out<T>(&self, item: impl Fn(usize) -> T) -> Vec<T> {
        let mut axes: Vec<usize> = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| self.place(axis));
        axes.into_iter().map(item).collect()
    }

    pub fn resized(&self, axis: usize, size: impl Fn(usize) -> usize) -> Self {
        let mut value = self.clone();
        value.dims[axis] = value.dims[axis].map(size);
        value
    }

    pub fn with_channels(&self, channels: usize) -> Self {
        self.resized(1, |_| channels)
    }

    pub fn with_space(&self, size: impl Fn(usize, usize) -> usize) -> Self {
        self.space().fold(self.clone(), |value, axis| value.resized(axis, |old| size(axis - 2, old)))
    }

    fn is_small(&self) -> bool {
        let elements = |run: usize| self.dims.iter().map(|extent| extent[run]).product::<usize>();
        self.channels() <= MOST_CHANNELS && elements(0).max(elements(1)) <= MOST_ELEMENTS
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

pub fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// An int64 vector.
pub fn ints<T: Display>(items: &[T]) -> String {
    format!("int64[{}]{{{}}}", items.len(), joined(items))
}

/// What a step adds to, and may have to take back.
#[derive(Clone, Default)]
pub struct Draft {
    pub lines: Vec<String>,
    /// The values that later steps may read.
    pub values: Vec<Value>,
    /// The type of each output, after its name.
    pub outputs: Vec<String>,
    pub functions: Vec<String>,
    names: usize,
}

pub struct Graph {
    pub random: Random,
    pub opset: usize,
    /// The element type.
    pub float: &'static str,
    /// Whether values return to channels-last after each convolution or pool, as in TensorFlow's exports.
    pub channels_last: bool,
    pub draft: Draft,
}

impl Graph {
    pub fn name(&mut self) -> String {
        self.draft.names += 1;
        format!("v{}", self.draft.names)
    }

    /// Adds a node or constant that later steps do not see, and gives its name.
    pub fn helper(&mut self, text: String) -> String {
        let name = self.name();
        self.draft.lines.push(format!("{name} = {text}"));
        name
    }

    /// Adds a node whose result has the shape and layout of `like`.
    pub fn node(&mut self, like: &Value, text: String) -> Value {
        let value = Value { name: self.helper(text), ..like.clone() };
        self.draft.values.push(value.clone());
        value
    }

    /// Runs `build`, and hides its values from later steps.
    pub fn hidden<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let count = self.draft.values.len();
        let result = build(self);
        self.draft.values.truncate(count);
        result
    }

    pub fn output(&mut self, name: &str) {
        let output = format!("{name}: {}", self.float);
        if !self.draft.outputs.contains(&output) {
            self.draft.outputs.push(output);
        }
    }

    /// Weights that keep the size of the values that they are summed over.
    pub fn weights(&self, dims: &[usize]) -> String {
        format!("{}[{}]", self.float, joined(dims))
    }

    pub fn uniform(&self, dims: &[usize], low: f64, high: f64) -> String {
        format!("{}~[{low},{high}]", self.weights(dims))
    }

    pub fn scalar(&self, number: f64) -> String {
        format!("{}{{{number}}}", self.float)
    }

    /// Where `value` has `axis`, now and then counted from the end.
    pub fn axis(&self, value: &Value, axis: usize) -> i64 {
        let from_end = self.opset >= 11 && self.random.percent(30);
        value.place(axis) as i64 - if from_end { value.rank() as i64 } else { 0 }
    }

    /// A call whose list `name` is an input from the opset `since`, and before that one more of its `attributes`.
    pub fn call_with_list(
        &self,
        op: &str,
        attributes: &[String],
        input: &str,
        name: &str,
        list: &[i64],
        since: usize,
    ) -> String {
        if self.opset >= since {
            return format!("{op}<{}>({input}, {})", joined(attributes), ints(list));
        }
        format!("{op}<{}>({input})", joined(attributes.iter().chain([&format!("{name}=[{}]", joined(list))])))
    }

    pub fn in_layout(&mut self, x: &Value, channels_last: bool) -> Value {
        if x.channels_last == channels_last {
            return x.clone();
        }
        let like = Value { channels_last, ..x.clone() };
        self.node(&like, format!("Transpose<perm=[{}]>({x})", joined(like.laid_out(|axis| x.place(axis)))))
    }

    /// Runs `build` on `x` with its channels first.
    pub fn channels_first(&mut self, x: &Value, build: impl FnOnce(&mut Self, &Value) -> Value) -> Value {
        let first = self.in_layout(x, false);
        let y = build(self, &first);
        self.in_layout(&y, self.channels_last && x.channels_last)
    }

    /// An earlier value other than `x` that `suits`, in the layout of `x`.
    pub fn earlier(&mut self, x: &Value, suits: impl Fn(&Value) -> bool) -> Option<Value> {
        let found: Vec<_> = self.draft.values.iter().filter(|value| value.name != x.name && suits(value)).collect();
        let value = (!found.is_empty()).then(|| self.random.pick(&found).clone())?;
        Some(self.in_layout(&value, x.channels_last))
    }

    /// Tries motifs on `x` until one applies.
    fn step(&mut self, x: &Value) -> Value {
        loop {
            let before = self.draft.clone();
            match self.random.weighted(motifs::ALL)(self, x) {
                Some(y) if self.draft.values[before.values.len()..].iter().all(Value::is_small) => return y,
                _ => self.draft = before,
            }
        }
    }
}

/// A graph with one motif for each of `steps`, which are seeds too.
pub fn generate(seed: u64, steps: &[u64]) -> Sample {
    let random = Random::new(seed);
    let opset = if random.percent(50) { random.range(7, 22) } else { random.pick(&[11, 13, 17, 18, 20]) };
    let (float, channels_last) = (if random.percent(8) { "float16" } else { "float" }, random.percent(15));
    let (inputs, declarations) = inputs(&random, float, channels_last);
    let shapes = |run: usize| inputs.iter().map(|x| (x.name.clone(), x.laid_out(|axis| x.dims[axis][run]))).collect();
    let mut runs: Vec<Shapes> = vec![shapes(0), shapes(1)];
    runs.dedup();
    let empty_batch = (inputs[0].dims[0][0] != inputs[0].dims[0][1] && random.percent(15))
        .then(|| runs[0].iter().map(|(name, dims)| (name.clone(), [&[0], &dims[1..]].concat())).collect());

    let mut g =
        Graph { random, opset, float, channels_last, draft: Draft { values: inputs.clone(), ..Draft::default() } };
    let mut ends = vec![inputs[0].clone()];
    for &step in steps {
        g.random = Random::new(step);
        let x = if g.random.percent(80) {
            ends.pop().expect("each step leaves an end")
        } else {
            g.random.pick(&g.draft.values)
        };
        let count = g.draft.values.len();
        ends.push(g.step(&x));
        if g.draft.values.len() > count && g.random.percent(12) {
            g.output(&g.random.pick(&g.draft.values[count..]).name);
        }
    }
    ends.iter().for_each(|end| g.output(&end.name));

    let Draft { lines, outputs, functions, .. } = g.draft;
    let (outputs, lines, functions) = (outputs.join(", "), lines.join("\n  "), functions.concat());
    let version = if opset > 20 { 10 } else { 8 };
    let text = format!(
        "ir_version {version}\nopset {opset}\ngraph main ({declarations}) -> ({outputs}) {{\n  {lines}\n}}\n{functions}"
    );
    Sample { text, runs, empty_batch }
}

/// One or two inputs of one batch and space, and their declarations.
fn inputs(random: &Random, float: &str, channels_last: bool) -> (Vec<Value>, String) {
    let rank = random.weighted(&[(3, 3), (14, 4), (3, 5)]);
    let (open_batch, open_space, even) =
        (random.percent(45), random.percent(if rank == 5 { 5 } else { 45 }), random.percent(40));
    let batch = if open_batch { [1, random.range(2, 3)] } else { [random.pick(&[1, 1, 1, 2]); 2] };
    let edge = || if even { random.pick(&[4, 6, 8, 12]) } else { random.range(1, 13) };
    let size = || match rank {
        3 => 3 * edge(),
        4 => edge(),
        _ => edge().div_ceil(2),
    };
    let mut dims = vec![batch, [0; 2]];
    dims.extend((2..rank).map(|_| if open_space && random.percent(85) { [size(), size()] } else { [size(); 2] }));

    let input = |name: &str| {
        let channels = if random.percent(35) { random.pick(&[1, 3, 3, 4]) } else { random.channels() };
        Value { name: name.to_owned(), dims: dims.clone(), channels_last }.with_channels(channels)
    };
    let inputs: Vec<Value> = ["x", "z"][..if random.percent(15) { 2 } else { 1 }].iter().copied().map(input).collect();
    let symbols = if random.percent(80) { ["N", "C", "H", "W", "D"] } else { ["?"; 5] };
    let declare = |x: &Value| {
        let dim = |axis: usize| match x.dims[axis] {
            [first, second] if first == second => first.to_string(),
            _ => symbols[axis].to_owned(),
        };
        format!("{x}: {float}[{}]", joined(x.laid_out(dim)))
    };
    let declarations = inputs.iter().map(declare).collect::<Vec<_>>().join(", ");
    (inputs, declarations)
}
