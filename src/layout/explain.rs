//! The reasons behind a layout, in the user's own names.

use super::candidates::{Form, Skip};
use super::costs;
use crate::ir::{NodeView, Source, Use, Value};
use crate::report::{Reason, ReasonKind};
use crate::rewrite::Context;

fn why_plain(node: NodeView) -> Skip {
    Form::of(node).err().unwrap_or_else(|| Skip::new("the cost model finds it faster plain"))
}

pub fn plain_convolution(context: &Context, node: NodeView) -> Reason {
    let (Skip { cause, remedy }, time) = (why_plain(node), context.machine.time(context.machine.node(node)));
    Reason::new(ReasonKind::PlainConvolution, &node.origin.name, time, cause.into(), remedy)
}

/// A reorder of `value` that is charged to `node`.
pub fn reorder(context: &Context, node: NodeView, value: &Value, Skip { cause, remedy }: Skip) -> Reason {
    let time = context.machine.time(costs::reorder(&context.machine, value));
    Reason::new(ReasonKind::Reorder, &node.origin.name, time, cause.into(), remedy)
}

/// `reader` wants `value` blocked, and it comes plain.
pub fn entry(context: &Context, reader: NodeView, value: &Value) -> Reason {
    let (node, skip) = match value.source {
        Source::Node(producer) if reader.model()[producer].graph == reader.graph => {
            let producer = reader.model().view(producer);
            let skip = why_plain(producer);
            (producer, Skip { cause: format!("its result is plain, because {}", skip.cause).into(), ..skip })
        }
        _ => (reader, Skip::new(format!("it reads the input {:?}", value.name))),
    };
    reorder(context, node, value, skip)
}

/// `producer` gives `value` blocked, and `used` wants it plain.
pub fn exit(context: &Context, producer: NodeView, value: &Value, used: Use) -> Reason {
    let model = producer.model();
    let (node, skip) = match used {
        Use::Output(graph, slot) => {
            (producer, Skip::new(format!("it gives the output {:?}", model[graph].outputs()[slot as usize].name)))
        }
        Use::Node(reader, _) if model[reader].graph != producer.graph => {
            (model.view(reader), Skip::new("it reads a value from outside its subgraph"))
        }
        Use::Node(reader, _) => {
            let skip = why_plain(model.view(reader));
            (model.view(reader), Skip { cause: format!("it needs plain data, because {}", skip.cause).into(), ..skip })
        }
    };
    reorder(context, node, value, skip)
}
