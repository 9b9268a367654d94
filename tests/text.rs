//! The text form, and the commands that print it.

use nchwc_opt::{DumpOptions, Model};

const SAMPLE: &str = r#"
ir_version 8 // a comment
opset 17
metadata "key" = "value"
graph main (x: float[N,3,H,W], cond: bool[], w: float[8,3,1,1] = float[8,3,1,1]) -> (y, z: float[N,8,?,?]) {
  k = float[8,8,1,1]
  a = Conv<pads=[1,1,1,1], auto_pad="NOTSET", strides=[2,2]>(x, float[8,3,3,3], float[8]) @stem
  b = BatchNormalization<epsilon=1e-3>(a, float[8], float[8]{0}, float[8]{1}, float[8]~[0.5,2])
  c = Clip(b, _, float{6})
  p, q = Split<axis=1>(c, int64[2]{3,5})
  y = If<then_branch = graph t () -> (u) { u = Relu(p) }, else_branch = graph e () -> (v) { v = Neg(p) }>(cond)
  r = nchwc.ReorderInput(a)
  s: float[N,8,(H+1)/2,W] blocked = nchwc.Conv<activation="Relu">(r, k)
  t = Add(s, r)
  o = nchwc.ReorderOutput<channels=8>(t)
  z = local.Block<gain=2.0>(o)
}
function local.Block (a) -> (b) { e = Elu<alpha=@gain>(a) b = Mul(e, float{-inf}) }
"#;

fn dump(text: &str) -> String {
    Model::from_text(text).unwrap().dump(&DumpOptions::default())
}

#[test]
fn dump_reads_back() {
    let printed = dump(SAMPLE);
    assert_eq!(dump(&printed).lines().count(), printed.lines().count(), "{printed}");
}
