//! Winograd's output transform, which turns products into tiles of outputs.

use super::scheme::{Scheme, band_taps};
use crate::ir::{Dim, ValueId};
use crate::ops::Conv;
use crate::rewrite::Builder;

impl Builder<'_> {
    /// The rows that `products` of `scheme` along the height give, with the Sum and activation of `conv`. Every `fold`
    /// rows were transformed as one.
    pub fn tiled_rows(&mut self, conv: &Conv, scheme: &Scheme, products: &[ValueId], fold: usize) -> Option<ValueId> {
        let ((batch, channels, rows, width), block) = (self.blocked_shape(products[0])?, self.block());
        let (sources, blocks) = ([products[0]], Dim::from(channels / block));
        let shape = [batch.clone(), channels.into(), &rows * scheme.tile() as i64, width.clone()];
        let (tiles, width) = (rows.div_floor(fold as i64), &width * fold as i64);
        let storage = [batch.clone(), blocks.clone(), tiles.clone(), width.clone(), block.into()];
        let stored: Vec<ValueId> =
            products.iter().map(|&product| self.reshape(product, &storage, &sources)).collect::<Option<_>>()?;
        let stack = self.concat(&stored, 3);

        let tile_count = Dim::product([&batch, &blocks, &tiles]);
        let mut combine = self.output_transform(scheme, stack, [&tile_count, &width], &sources)?;
        if let Some(sum) = conv.sum {
            combine.sum =
                Some(self.reshape(sum, &[tile_count, block.into(), scheme.tile().into(), width], &sources)?);
        }
        let rows = self.conv(&Conv { activation: conv.activation, ..combine });
        self.reshape(rows, &shape, &sources)
    }

    /// The output transform of `count` runs of `stack`, each of which holds `width` blocks for every product.
    pub fn output_transform(
        &mut self,
        scheme: &Scheme,
        stack: ValueId,
        [count, width]: [&Dim; 2],
        sources: &[ValueId],
    ) -> Option<Conv> {
        let columns = width.size();
        let (rows, width) =
            if columns.is_some() { (1, width * scheme.len() as i64) } else { (scheme.len(), width.clone()) };
        let stack = self.reshape(stack, &[count.clone(), self.block().into(), rows.into(), width], sources)?;
        self.stencil(stack, scheme.output_window(columns), &band_taps(&scheme.output))
    }
}
