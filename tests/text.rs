//! The text form, and the commands that print it.
#![cfg(feature = "cli")]

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use nchwc_opt::{DumpFormat, DumpOptions, Model};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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

const AWKWARD_NAMES: &str = r#"
graph "a b" ("_": float["a,b","3","x\u{1b}[2J"], input:0: float[?]) -> ("</script>\"\\&lt;\n", float) {
  onnx::Add_1/x.y = "odd domain.Op"|v2<"a=b"="\xff\u{202e}é\t">("_", input:0) @"// no comment"
  "</script>\"\\&lt;\n" = Relu(onnx::Add_1/x.y)
  float = Relu(input:0)
}"#;

fn dump_as(text: &str, format: DumpFormat, hashes: bool) -> String {
    let mut options = DumpOptions::default();
    (options.format, options.hashes) = (format, hashes);
    Model::from_text(text).unwrap().dump(&options)
}

fn dump(text: &str) -> String {
    dump_as(text, DumpFormat::Text, true)
}

/// A graph from `x` to `y`.
fn graph(lines: &str) -> String {
    format!("graph g (x: float[1,8,4,4]) -> (y) {{\n{lines}\n}}")
}

fn chain(prefix: &str, len: usize) -> String {
    let links: String = (0..len).map(|link| format!("{prefix}{} = Relu({prefix}{link})\n", link + 1)).collect();
    graph(&format!("{prefix}0 = Neg(x)\n{links}y = Neg({prefix}{len})"))
}

fn saved(folder: &Path, name: &str, text: &str) -> PathBuf {
    let path = folder.join(name);
    nchwc_opt::save(&Model::from_text(text).unwrap(), &path).unwrap();
    path
}

fn tool(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nchwc-opt"));
    command.current_dir(folder).args(args).env_remove("CLICOLOR_FORCE");
    command
}

#[test]
fn sample_prints_stably() {
    insta::assert_snapshot!(dump(SAMPLE), @r#"
    ir_version 8
    opset 17
    opset "com.microsoft.nchwc" 1
    opset "local" 1
    metadata "key" = "value"
    graph main (x: float[N,3,H,W], cond: bool[], w: float[8,3,1,1] = float[8,3,1,1]#f9edd9bf) -> (y: float, z: float[N,8,?,?]) {
      a: float[N,8,(H+1)/2,(W+1)/2] = Conv<auto_pad="NOTSET", pads=[1,1,1,1], strides=[2,2]>(x, float[8,3,3,3]#8ca7248a, float[8]#bf66d0e8) @stem
      b: float[N,8,(H+1)/2,(W+1)/2] = BatchNormalization<epsilon=0.001>(a, float[8]#fc91245b, float[8]#a057271c, float[8]#11996578, float[8]#ac437477)
      c: float[N,8,(H+1)/2,(W+1)/2] = Clip(b, _, float{6})
      p: float[N,3,(H+1)/2,(W+1)/2], q: float[N,5,(H+1)/2,(W+1)/2] = Split<axis=1>(c, int64[2]{3,5})
      y: float[N,3,(H+1)/2,(W+1)/2] = If<else_branch=graph e () -> (v: float) {
        v: float[N,3,(H+1)/2,(W+1)/2] = Neg(p)
      }, then_branch=graph t () -> (u: float) {
        u: float[N,3,(H+1)/2,(W+1)/2] = Relu(p)
      }>(cond)
      r: float[N,?,(H+1)/2,(W+1)/2] blocked = nchwc.ReorderInput(a)
      s: float[N,8,(H+1)/2,(W+1)/2] blocked = nchwc.Conv<activation="Relu">(r, float[8,8,1,1]#9b076187)
      t: float[N,8,(H+1)/2,(W+1)/2] blocked = Add(s, r)
      o: float[N,8,(H+1)/2,(W+1)/2] = nchwc.ReorderOutput<channels=8>(t)
      z = local.Block<gain=2.0>(o)
    }
    function local.Block (a) -> (b) {
      e = Elu<alpha=@gain>(a)
      "constant#27" = Constant<value=float{-inf}>()
      b = Mul(e, "constant#27")
    }
    "#);
}

#[test]
fn dumps_read_back() {
    for text in [SAMPLE, AWKWARD_NAMES] {
        let printed = dump_as(text, DumpFormat::Text, false);
        assert_eq!(dump_as(&printed, DumpFormat::Text, false), printed);
        assert_eq!(dump_as(&dump(text), DumpFormat::Text, false), printed);
    }
}

#[test]
fn a_file_keeps_everything_that_is_printed() {
    for text in [SAMPLE, AWKWARD_NAMES] {
        let reread = Model::from_bytes(Model::from_text(text).unwrap().to_bytes().unwrap()).unwrap();
        assert_eq!(reread.dump(&DumpOptions::default()), dump(text));
    }
}

#[test]
fn attributes_and_values_keep_their_types() {
    let node = r#"my.Op<a=1, b=1.0, c=[1.0,1e-7,-inf,nan], d=[], e=floats[], f=["x"], g=[int8{-1},bool[2]{0,1}], h=opaque(13)>(double[2]{0.1,-0}, float16{0.5}, float[3]{1e30,10,nan}, string[1]{"s"}, int64[0]{})"#;
    let printed = dump(&graph(&format!("y = {node}")));
    assert!(printed.contains(node), "{printed}");
}

#[test]
fn a_constant_output_is_defined_by_name() {
    assert!(dump(&graph("y = int64[2]{7}")).contains("(y: int64) {\n  y = int64[2]{7,7}\n}"));
}

#[test]
fn windows_text_reads_alike() {
    assert_eq!(dump(&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))), dump(SAMPLE));
}

#[test]
fn awkward_names_are_quoted() {
    insta::assert_snapshot!(dump(AWKWARD_NAMES), @r#"
    ir_version 8
    opset 17
    opset "odd domain" 1
    graph "a b" ("_": float["a,b","3","x\u{1b}[2J"], input:0: float[?]) -> ("</script>\"\\&lt;\n", float: float) {
      onnx::Add_1/x.y = "odd domain.Op"|v2<"a=b"="\xff\u{202e}é\t">("_", input:0) @"// no comment"
      "</script>\"\\&lt;\n" = Relu(onnx::Add_1/x.y)
      float: float[?] = Relu(input:0)
    }
    "#);
}

#[test]
fn without_hashes_only_settings_keep_their_values() {
    let text = graph("a = Mul(x, float{3}) b = Add(a, float[8,1,1]) y = Clip(b, float{0}, float{6})");
    let printed = dump_as(&text, DumpFormat::Text, false);
    for expected in ["Mul(x, float[])", "Add(a, float[8,1,1])\n", "Clip(b, float{0}, float{6})"] {
        assert!(printed.contains(expected), "{printed}");
    }
}

#[test]
fn an_interleave_of_tiles_stays_blocked() {
    let printed = dump(&graph(
        "a = nchwc.Conv(x, float[8,8,1,1])
         view = Reshape(a, int64[4]{1,8,2,8})
         tiles = nchwc.ReorderOutput<channels=8, channels_last=1>(view)
         b = Reshape(tiles, int64[4]{1,8,4,4})
         size = Shape(b)
         y = nchwc.ReorderOutput<channels=8>(b)
         last = nchwc.ReorderOutput<channels=8, channels_last=1>(view)",
    ));
    let blocked =
        printed.lines().filter(|line| line.contains(" blocked ")).filter_map(|line| line.trim().split(':').next());
    assert_eq!(blocked.collect::<Vec<_>>(), ["a", "view", "tiles", "b"]);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    let nested = "y = If<then_branch=graph t () -> (y) {".repeat(100);
    let cases = [
        "y = Relu(z)",
        "a = Relu(y)\ny = Relu(a)",
        "y = Relu(x)\ny = Neg(\nx)",
        "z = Relu(x)",
        "y = Relu(x\nz = Relu(y)",
        "y = float[3]{1,2}",
        "y = uint8{256}",
        "y = float[-1]",
        "y = float[0,99999999999,99999999999]",
        "y = int64[2]~[0,1]",
        "y = Elu<alpha=@gain>(x)",
        "y = Elu<alpha=[1,\"a\"]>(x)",
        "y = Elu<alpha=one>(x)",
        "\"y = Relu(x)",
        "\"\\q\" = Relu(x)",
        "y: flaot[1] = Relu(x)",
        "y = Relu(x) }",
        &nested,
    ];
    let errors = cases.map(|lines| format!("{:#}", Model::from_text(&graph(lines)).unwrap_err()));
    insta::assert_snapshot!(errors.join("\n"), @r#"
    line 2: the value "z" is undefined, or defined only after it is used
    line 2: the value "y" is undefined, or defined only after it is used
    line 3: the value "y" is defined twice
    line 1: the value "y" is undefined, or defined only after it is used
    line 3: expected `,` or `)`, found "z"
    line 2: the shape needs 3 values, and there are 2
    line 2: a value does not fit in uint8
    line 2: expected a size, found "-1]"
    line 2: the tensors take more than 256 MiB
    line 2: only float, float16 and double tensors take a range
    line 2: only a function can refer to an attribute
    line 2: a list mixes kinds of values
    line 2: expected an attribute's value, found "one>(x)"
    line 2: a string has no closing quote
    line 2: a string has an unknown escape
    line 2: expected a type, found "flaot[1]"
    line 3: expected `function` or the end of the text, found "}"
    line 2: subgraphs are nested more than 64 deep
    "#);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_text_is_refused_or_reads_back(
        text in prop::sample::select(&[SAMPLE, AWKWARD_NAMES][..]),
        place in any::<prop::sample::Index>(),
        removed in 0..4_usize,
        inserted in r#"[\[\](){}<>=,:"\\@#~|/_0-9é -]{0,2}"#,
    ) {
        let mut characters: Vec<char> = text.chars().collect();
        let start = place.index(characters.len() - removed);
        characters.splice(start..start + removed, inserted.chars());
        match Model::from_text(&String::from_iter(characters)) {
            Ok(model) => {
                let printed = model.dump(&DumpOptions::default());
                prop_assert_eq!(dump(&printed).lines().count(), printed.lines().count());
            }
            Err(error) => prop_assert!(error.to_string().starts_with("line ")),
        }
    }
}

#[test]
fn json_holds_the_nodes() {
    let json = |text| serde_json::from_str::<serde_json::Value>(&dump_as(text, DumpFormat::Json, false)).unwrap();
    let expected = serde_json::json!({
        "op": "nchwc.Conv",
        "name": "",
        "inputs": [{"value": "r"}, {"constant": "float[8,8,1,1]"}],
        "outputs": [{"name": "s", "type": "float[N,8,(H+1)/2,(W+1)/2]", "blocked": true}],
        "attributes": [{"name": "activation", "value": "\"Relu\""}],
    });
    assert_eq!(json(SAMPLE)["graph"]["nodes"][6], expected);
    assert_eq!(json(AWKWARD_NAMES)["graph"]["outputs"][0]["name"], "</script>\"\\&lt;\n");
}

#[test]
fn dot_shows_layouts_and_fusions_and_escapes_names() {
    let text = graph(
        r#""a\"\\N&lt;" = nchwc.ReorderInput(x)
        b = nchwc.Conv<activation="Relu">("a\"\\N&lt;", float[8,8,1,1], _, "a\"\\N&lt;")
        y = nchwc.ReorderOutput<channels=8>(b)"#,
    );
    insta::assert_snapshot!(dump_as(&text, DumpFormat::Dot, true), @r#"
    digraph model {
      node [shape=box, style="rounded,filled", fontname="sans-serif"]
      n0 [label="input x\nfloat[1,8,4,4]", fillcolor=white]
      n1 [label="nchwc.ReorderInput\na\"\\N&amp;lt;\nfloat[1,?,4,4]", fillcolor=orange]
      n2 [label="nchwc.Conv + Sum + Relu\nb\nfloat[1,8,4,4]", fillcolor=lightskyblue1]
      n3 [label="nchwc.ReorderOutput\ny\nfloat[1,8,4,4]", fillcolor=orange]
      n4 [label="output y\nfloat", fillcolor=white]
      n0 -> n1
      n1 -> n2 [color=dodgerblue3, penwidth=2]
      n1 -> n2 [color=dodgerblue3, penwidth=2]
      n2 -> n3 [color=dodgerblue3, penwidth=2]
      n3 -> n4
    }
    "#);
}

#[test]
fn dump_reads_files_and_standard_input() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, path) = (folder.path(), saved(folder.path(), "a.onnx", SAMPLE));
    tool(folder, &["dump", "a.onnx"]).assert().success().stdout(dump(SAMPLE));
    let mut piped = tool(folder, &["dump", "-", "--format", "json", "--no-hashes"]);
    piped.pipe_stdin(path).unwrap().assert().success().stdout(dump_as(SAMPLE, DumpFormat::Json, false));
    tool(folder, &["dump", "missing.onnx"]).assert().code(2).stdout("");
}

#[test]
fn diff_exits_by_whether_the_models_differ() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    saved(folder, "a.onnx", &graph("y = Mul(x, float{2})"));
    saved(folder, "b.onnx", &graph("y = Mul(x, float{3})"));
    tool(folder, &["diff", "a.onnx", "a.onnx"]).assert().success().stdout("");
    tool(folder, &["diff", "a.onnx", "b.onnx", "--no-hashes"]).assert().success().stdout("");
    tool(folder, &["diff", "a.onnx", "missing.onnx"]).assert().code(2);
    tool(folder, &["diff", "-", "-"]).assert().code(2);
    let differing = tool(folder, &["diff", "a.onnx", "b.onnx"]).assert().code(1);
    insta::assert_snapshot!(String::from_utf8_lossy(&differing.get_output().stdout), @r#"
    --- a.onnx
    +++ b.onnx
    @@ -1,5 +1,5 @@
     ir_version 8
     opset 17
     graph g (x: float[1,8,4,4]) -> (y: float) {
    -  y: float[1,8,4,4] = Mul(x, float{2})
    +  y: float[1,8,4,4] = Mul(x, float{3})
     }
    "#);
}

#[test]
fn diff_copes_with_long_graphs_that_share_no_line() {
    const LEN: usize = 20_000;
    let folder = tempfile::tempdir().unwrap();
    saved(folder.path(), "a.onnx", &chain("a", LEN));
    saved(folder.path(), "b.onnx", &chain("b", LEN));
    let differing = tool(folder.path(), &["diff", "a.onnx", "b.onnx"]).assert().code(1);
    let added = String::from_utf8_lossy(&differing.get_output().stdout).matches("\n+  ").count();
    assert_eq!(added, LEN + 2);
}
