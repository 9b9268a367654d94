use crate::{Options, Report, ir::Model};

pub fn optimize(model: &mut Model, options: &Options) -> anyhow::Result<Report> {
    model.settle();
    Ok(Report { target: options.target.resolved(), operators_before: Default::default(), operators_after: Default::default(), blocked_convolutions: 0, plain_convolutions: 0, reorders: 0, rewrites: Default::default(), reasons: Vec::new(), weight_rounding: None, notes: Vec::new() })
}
