//! A layout as a description for the packing engine.

use std::fmt;

use anyhow::{Result, ensure};

use super::array::element_count;
use super::tag::is_order_of;
use super::{Array, Precision};
use crate::tensor::{Blocking, merged_offsets};

pub(super) const SPATIAL: [char; 3] = ['d', 'h', 'w'];

/// An order of axes, some of them cut into blocks and padded with zeros. Parse one from its name:
///
/// - `phwc4`, `phwo4i4` or `piohw4`, of TensorFlow Lite's GPU delegate;
/// - `nchwc8`, `OIHW8i8o` or `OIHW8o`, of ONNX Runtime, with any block size;
/// - a tag in oneDNN's style, such as `nChw8c`, `Ohwi8o`, `gOIhw4i16o4i` or `aBcd8b`.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// A letter for each axis, outermost first.
    pub(super) axes: String,
    pub(super) blocking: Blocking,
    /// The axes of an unpacked tensor, in the order that is assumed if none is given.
    pub(super) plain: &'static str,
    pub(super) is_flipped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Activation,
    Filter,
    /// A filter whose axis `c` runs over the plain axes `i` and, within that, `o`.
    Depthwise,
    /// Its axes are `a`, `b`, `c` and so on, and mean nothing.
    Abstract,
}

impl Layout {
    /// This filter layout with the spatial axes reversed, as a transposed convolution needs when run as a plain one.
    pub fn flipped(self) -> Result<Self> {
        ensure!(self.holds_filters(), "only filters can be flipped, and {self} is no layout for filters");
        Ok(Self { is_flipped: true, ..self })
    }

    /// Packs `array`, whose axes `order` names, as in `"nchw"` or `"hwio"`. `b` may stand for `n`, which may be left
    /// out, and `m` for `o`. The default is `bhwc` or `ohwi` for TensorFlow Lite's layouts, and else `nchw` or `oihw`.
    pub fn pack(&self, array: &Array, order: Option<&str>, precision: Precision) -> Result<Array> {
        let order = self.order(order, array.shape())?;
        let (before, after) = (array.stored.len(), element_count(&self.packed_shape(&order, array.shape()))?);
        ensure!(after <= 1 << 28 || after / before < 1 << 10, "{self} would pad {before} elements to {after}");

        let offsets = array.offsets();
        let along = |axis: char| order.find(axis).map_or(&[0][..], |index| &offsets[index]);
        let table = |axis: char| match (self.kind, axis) {
            (Kind::Depthwise, 'c') => merged_offsets(along('i'), along('o')),
            _ => along(axis).to_vec(),
        };
        let tables = self.flip(self.axes.chars().map(table).collect());
        Ok(Array::of(precision.convert(array.stored.packed(tables, &self.blocking))))
    }

    /// The inverse of [`pack`](Self::pack): the float32 array of the given `shape` and `order`. `packed` may be flat.
    pub fn unpack(&self, packed: &Array, shape: &[usize], order: Option<&str>) -> Result<Array> {
        let order = self.order(order, shape)?;
        let (expected, found) = (self.packed_shape(&order, shape), packed.shape());
        let count = element_count(&expected)?;
        ensure!(
            found == expected || found == [count],
            "{self} packs {order} {shape:?} as {expected:?}, {count} elements, but the array is {found:?}, {} elements",
            packed.stored.len()
        );

        let (mut source, mut axes) = (packed.row_major(), self.axes.as_str());
        let mut tables = self.flip(self.blocking.offsets(&self.sizes(&order, shape)));
        if self.kind == Kind::Depthwise {
            // Blocks straddle `i` and `o`, so these have no offsets of their own until the blocks are undone.
            axes = "iohw";
            source = source.moved(tables).reshaped(axes.chars().map(|axis| size(axis, &order, shape)).collect());
            tables = source.offsets();
        }
        let tables = order.chars().filter_map(|axis| Some(std::mem::take(&mut tables[axes.find(axis)?]))).collect();
        Ok(Array::of(Precision::F32.convert(source.moved(tables))))
    }

    pub(super) fn holds_filters(&self) -> bool {
        matches!(self.kind, Kind::Filter | Kind::Depthwise)
    }

    /// The sizes of the blocks that are cut from `axis`.
    pub(super) fn blocks(&self, axis: char) -> impl Iterator<Item = usize> {
        let index = self.axes.find(axis);
        self.blocking.blocks.iter().filter(move |block| Some(block.0) == index).map(|block| block.1)
    }

    /// `axis` is padded to a multiple of this.
    pub(super) fn multiple(&self, axis: char) -> usize {
        self.blocks(axis).product()
    }

    /// The axes of an unpacked tensor in the layout's own letters, checked against its shape.
    fn order(&self, given: Option<&str>, shape: &[usize]) -> Result<String> {
        let unbatched = self.plain.trim_start_matches('n');
        let name = given.unwrap_or(if shape.len() == unbatched.len() { unbatched } else { self.plain });
        let mut order = name.to_ascii_lowercase();
        if self.kind != Kind::Abstract {
            order = order.replace('b', "n").replace('m', "o");
        }
        let is_known = is_order_of(&order, self.plain) || is_order_of(&order, unbatched);
        ensure!(is_known, "{self} takes the axes {} in any order, not {name:?}", self.plain);
        ensure!(
            order.len() == shape.len(),
            "{name} has {} axes, but the shape {shape:?} has {}",
            order.len(),
            shape.len()
        );
        element_count(shape).map(|_| order)
    }

    /// The size of each of the layout's axes, before padding.
    fn sizes(&self, order: &str, shape: &[usize]) -> Vec<usize> {
        let own_size = |axis: char| match (self.kind, axis) {
            (Kind::Depthwise, 'c') => size('i', order, shape) * size('o', order, shape),
            _ => size(axis, order, shape),
        };
        self.axes.chars().map(own_size).collect()
    }

    fn packed_shape(&self, order: &str, shape: &[usize]) -> Vec<usize> {
        self.blocking.stored_dims(&self.sizes(order, shape))
    }

    /// Reverses the spatial ones among the offsets of the layout's axes, if the layout is flipped.
    fn flip(&self, mut tables: Vec<Vec<isize>>) -> Vec<Vec<isize>> {
        let spatial = self.axes.chars().zip(&mut tables).filter(|(axis, _)| self.is_flipped && SPATIAL.contains(axis));
        spatial.for_each(|(_, table)| table.reverse());
        tables
    }
}

/// An axis that `order` leaves out has size 1.
fn size(axis: char, order: &str, shape: &[usize]) -> usize {
    order.find(axis).map_or(1, |index| shape[index])
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
