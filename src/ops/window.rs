//! The sliding window of a convolution or pool.

use crate::ir::{Attribute, Dim, Node};
use crate::tensor::Matrix;

/// No real window has a larger kernel, stride, dilation or pad. The bound keeps their products from overflowing.
const LARGEST: i64 = 1 << 20;
/// A larger kernel is not taken apart or transformed. The matrices for that grow with the square of its taps.
pub const MOST_MIXED_TAPS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub extents: Vec<Extent>,
    pub padding: Padding,
}

/// A window along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    Explicit,
    /// `SAME_UPPER` or `SAME_LOWER`, where the pads depend on a size that is not known. The extents hold none.
    Same {
        lower: bool,
    },
}

impl Extent {
    pub const POINT: Self = Self { kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// How many input positions one window covers.
    pub fn span(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    pub fn is_padded(self) -> bool {
        self.before + self.after > 0
    }

    /// How far the last window that fits starts from the first.
    pub fn reach(self, input: &Dim) -> Dim {
        input + ((self.before + self.after) as i64 - self.span() as i64)
    }

    pub fn output(self, input: &Dim) -> Dim {
        if input.known().is_none() && self.stride == 1 && self.before + self.after + 1 == self.span() {
            return input.clone();
        }
        match self.reach(input) {
            // Runtimes disagree on a window that does not fit.
            Dim::Known(..0) => Dim::unknown(),
            reach => &reach.div_floor(self.stride as i64) + 1,
        }
    }

    /// The total padding that `SAME` asks for, if it is known and the same in every runtime.
    fn same_padding(self, input: Option<&Dim>) -> Option<usize> {
        let remainder = match input.and_then(Dim::size) {
            Some(size) => (size + self.stride - 1) % self.stride + 1,
            None if self.stride == 1 || (self.stride, self.kernel) == (2, 1) => 1,
            None => return None,
        };
        (self.span() + 1 >= remainder).then(|| self.span().saturating_sub(remainder))
    }
}

impl Window {
    pub fn new(extents: impl Into<Vec<Extent>>) -> Self {
        Self { extents: extents.into(), padding: Padding::Explicit }
    }

    pub fn point() -> Self {
        Self::new([Extent::POINT; 2])
    }

    /// `input` holds the spatial sizes, where they should settle `SAME` padding.
    pub(super) fn parse(node: &Node, kernel: &[i64], input: Option<&[Dim]>) -> Option<Self> {
        let rank = kernel.len();
        let is_bounded = |values: &[i64], least: i64| values.iter().all(|value| (least..=LARGEST).contains(value));
        // An entry that is not given has the least value.
        let list = |name: &str, len: usize, least: i64| {
            let values = node.ints(name).unwrap_or_default();
            let entry = move |at: usize| values.get(at).copied().unwrap_or(least) as usize;
            (values.is_empty() || (values.len() == len && is_bounded(values, least))).then_some(entry)
        };
        let (strides, dilations, pads) =
            (list("strides", rank, 1)?, list("dilations", rank, 1)?, list("pads", 2 * rank, 0)?);
        is_bounded(kernel, 1).then_some(())?;
        let extent = |axis: usize| Extent {
            kernel: kernel[axis] as usize,
            stride: strides(axis),
            dilation: if kernel[axis] == 1 { 1 } else { dilations(axis) },
            before: pads(axis),
            after: pads(rank + axis),
        };
        let mut window = Self::new((0..rank).map(extent).collect::<Vec<_>>());
        let lower = match node.string("auto_pad").unwrap_or_default() {
            _ if rank == 0 || input.is_some_and(|input| input.len() != rank) => return None,
            "" | "NOTSET" => return Some(window),
            _ if window.is_padded() => return None,
            "VALID" => return Some(window),
            "SAME_UPPER" => false,
            "SAME_LOWER" => true,
            _ => return None,
        };
        let totals = window
            .extents
            .iter()
            .enumerate()
            .map(|(axis, extent)| extent.same_padding(input.map(|input| &input[axis])));
        match totals.collect::<Option<Vec<_>>>() {
            Some(totals) => window.extents.iter_mut().zip(totals).for_each(|(extent, total)| {
                extent.before = if lower { total.div_ceil(2) } else { total / 2 };
                extent.after = total - extent.before;
            }),
            // Pads may then be negative, which releases of the runtime treat differently.
            None if window.extents.iter().any(|extent| extent.stride > extent.span() + 1) => return None,
            None => window.padding = Padding::Same { lower },
        }
        Some(window)
    }

    /// The mix of all taps of a 2-D window, and its new extents, if `taps` maps those along `axis` to `extent`.
    pub fn mix_along(&self, axis: usize, taps: &Matrix, extent: Extent) -> (Matrix, [Extent; 2]) {
        let other = self.extents[1 - axis];
        let same = Matrix::identity(other.kernel);
        if axis == 0 { (taps.kronecker(&same), [extent, other]) } else { (same.kronecker(taps), [other, extent]) }
    }

    pub fn is_explicit(&self) -> bool {
        self.padding == Padding::Explicit
    }

    pub fn is_padded(&self) -> bool {
        !self.is_explicit() || self.extents.iter().any(|extent| extent.is_padded())
    }

    pub fn is_dilated(&self) -> bool {
        self.extents.iter().any(|extent| extent.dilation > 1)
    }

    pub fn is_strided(&self) -> bool {
        self.extents.iter().any(|extent| extent.stride > 1)
    }

    pub fn taps(&self) -> usize {
        self.extents.iter().fold(1, |taps, extent| taps.saturating_mul(extent.kernel))
    }

    /// One tap and no padding, at any stride.
    pub fn is_pointwise(&self) -> bool {
        self.taps() == 1 && !self.is_padded()
    }

    /// Whether each output reads just its own position.
    pub fn is_point(&self) -> bool {
        self.is_pointwise() && !self.is_strided()
    }

    pub fn kernel(&self) -> Vec<usize> {
        self.extents.iter().map(|extent| extent.kernel).collect()
    }

    /// A 1-D window as the width of a 2-D one. As the height it is slower. A 3-D window has no equal, and gives one with
    /// the same taps and about the same work on slices that lie one below another.
    pub fn as_2d(&self) -> Self {
        let extents = match self.extents[..] {
            [width] => vec![Extent::POINT, width],
            [depth, height, width] => {
                let (kernel, stride) = (depth.kernel * height.kernel, depth.stride * height.stride);
                vec![Extent { kernel, stride, before: kernel - 1, ..Extent::POINT }, width]
            }
            _ => self.extents.clone(),
        };
        Self { extents, padding: self.padding }
    }

    pub fn output(&self, input: &[Dim]) -> Vec<Dim> {
        let output = |(extent, input): (&Extent, &Dim)| match self.padding {
            Padding::Explicit => extent.output(input),
            Padding::Same { .. } => input.div_ceil(extent.stride as i64),
        };
        self.extents.iter().zip(input).map(output).collect()
    }

    /// All but `kernel_shape`, and only those that differ from their defaults.
    pub fn attributes(&self) -> Vec<Attribute> {
        let list = |field: fn(&Extent) -> usize| self.extents.iter().map(field).collect::<Vec<_>>();
        let mut attributes = Vec::new();
        if self.is_strided() {
            attributes.push(Attribute::new("strides", &list(|extent| extent.stride)[..]));
        }
        if self.is_dilated() {
            attributes.push(Attribute::new("dilations", &list(|extent| extent.dilation)[..]));
        }
        if let Padding::Same { lower } = self.padding {
            attributes.push(Attribute::new("auto_pad", if lower { "SAME_LOWER" } else { "SAME_UPPER" }));
        } else if self.is_padded() {
            attributes.push(Attribute::new(
                "pads",
                &[list(|extent| extent.before), list(|extent| extent.after)].concat()[..],
            ));
        }
        attributes
    }

    pub fn attributes_with_kernel(&self) -> Vec<Attribute> {
        [vec![Attribute::new("kernel_shape", &self.kernel()[..])], self.attributes()].concat()
    }
}
