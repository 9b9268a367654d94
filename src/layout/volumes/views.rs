//! Views of a blocked volume on which a 2-D operator works within the slices, or along the depth.

use crate::ir::ValueId;
use crate::rewrite::Builder;

impl Builder<'_> {
    /// Applies `step` to a blocked volume of `count` slices, as a batch with an image for each block of each slice.
    pub fn in_slices(
        &mut self,
        volume: ValueId,
        count: usize,
        step: impl FnOnce(&mut Self, ValueId) -> Option<ValueId>,
    ) -> Option<ValueId> {
        let (batch, channels, rows, columns) = self.blocked_shape(volume)?;
        let images = &batch * (channels / self.block() * count) as i64;
        let apart = self.reshape(volume, &[images, self.block().into(), rows.div_floor(count as i64), columns], &[])?;
        let result = step(self, apart)?;
        if result == apart {
            return Some(volume);
        }
        let (.., rows, columns) = self.blocked_shape(result)?;
        self.reshape(result, &[batch, channels.into(), &rows * count as i64, columns], &[volume])
    }

    /// Applies `step`, which keeps the width, to a volume of `count` slices as a map whose height is its depth.
    pub fn along_depth(
        &mut self,
        volume: ValueId,
        count: usize,
        step: impl FnOnce(&mut Self, ValueId) -> Option<ValueId>,
    ) -> Option<ValueId> {
        let (columns, map) = (self.blocked_shape(volume)?.3.size()?, self.slices_as_rows(volume, count)?);
        let result = step(self, map)?;
        self.rows_as_slices(result, columns)
    }

    /// A volume of `count` slices as a map whose height is its depth.
    pub(super) fn slices_as_rows(&mut self, volume: ValueId, count: usize) -> Option<ValueId> {
        let (batch, channels, rows, columns) = self.blocked_shape(volume)?;
        self.reshape(volume, &[batch, channels.into(), count.into(), (&rows * &columns).div_floor(count as i64)], &[])
    }

    /// Undoes [`slices_as_rows`](Self::slices_as_rows), for slices of `columns`.
    pub(super) fn rows_as_slices(&mut self, map: ValueId, columns: usize) -> Option<ValueId> {
        let (batch, channels, count, len) = self.blocked_shape(map)?;
        self.reshape(map, &[batch, channels.into(), (&count * &len).div_floor(columns as i64), columns.into()], &[])
    }
}
