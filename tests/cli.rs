//! The main command, as a build script or a person would use it.
#![cfg(feature = "cli")]

mod common;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use assert_cmd::assert::{Assert, OutputAssertExt};
use nchwc_opt::{ExternalData, Model};
use tempfile::TempDir;

const NETWORK: &str = "graph main (x: float[N,3,H,W]) -> (y: float[N,32,H,W]) {
    a = Conv<pads=[1,1,1,1]>(x, float[32,3,3,3], float[32]) @stem
    b = Relu(a)
    c = Conv<pads=[1,1,1,1]>(b, float[32,32,3,3]#1)
    d = Add(b, c)
    y = Relu(d) @last
}";

const OVERRIDABLE: &str = "graph main (x: float[1,32,28,28], w: float[32,32,3,3] = float[32,32,3,3]) -> (y) {
    a = Conv(x, w) @first
    y = Conv(a, w) @second
}";

/// A working folder that starts with `in.onnx`.
struct Folder(TempDir);

impl Folder {
    fn with(model: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.save("in.onnx", model, ExternalData::Never);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, model: &str, external: ExternalData) {
        Model::from_text(model).unwrap().save_with(self.path(name), external).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Hides the recorded target, which a model that ONNX Runtime blocked does not have.
    fn forget_target(&self, name: &str) {
        let mut bytes = self.read(name);
        let key = bytes.windows(16).position(|window| window == b"nchwc-opt.target").unwrap();
        bytes[key] = b'_';
        fs::write(self.path(name), bytes).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nchwc-opt"));
        command.current_dir(&self.0).args(arguments.split(' '));
        command.env("ORT_DYLIB_PATH", common::runtime_path()).env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
        command
    }

    /// Checks the exit code and what the command prints, and gives all of that text.
    #[track_caller]
    fn expect(&self, arguments: &str, code: i32, phrases: &[&str]) -> String {
        let text = printed(&self.command(arguments).assert().code(code));
        for phrase in phrases {
            assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
        }
        text
    }
}

fn printed(run: &Assert) -> String {
    String::from_utf8([&run.get_output().stdout[..], &run.get_output().stderr].concat()).unwrap()
}

#[test]
fn the_summary_counts_and_can_be_silenced() {
    let folder = Folder::with(NETWORK);
    let rows = ["in.onnx -> out.onnx", "avx2", "2 blocked", "0 plain", "1 Add, 2 activations", "reorders     1"];
    folder.expect("in.onnx -o out.onnx --target avx2 --skip winograd", 0, &rows);
    folder.expect("in.onnx -o out.onnx", 0, &["(this machine)"]);
    assert_eq!(folder.expect("in.onnx -o out.onnx -q", 0, &[]), "");
}

#[test]
fn mistakes_are_named() {
    let folder = Folder::with(NETWORK);
    for (arguments, phrase) in [
        ("in.onnx", "add -o"),
        ("dmp in.onnx", "dmp is neither a model nor a command"),
        ("absent.onnx -o out.onnx", "absent.onnx"),
        ("in.onnx -o in.onnx", "--force"),
        ("in.onnx -o out.onnx --skip nothing", "no pass \"nothing\""),
        ("in.onnx -o out.onnx --report out.txt", ".json or .html"),
        ("in.onnx -o out.onnx --tolerance 1", "need --verify"),
        ("in.onnx -o out.onnx --input-shape z=1", "z"),
        ("in.onnx in.onnx --out-dir fast", "the same file"),
        ("--target avx2 dump in.onnx", "--target cannot come before `dump`"),
    ] {
        assert_eq!(folder.expect(arguments, 2, &[phrase]).lines().count(), 1);
    }
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

#[test]
fn reasons_name_the_nodes_and_a_remedy() {
    let folder = Folder::with(OVERRIDABLE);
    let phrases = ["2 plain convolutions: ", "us  first", "us  second", "remedy: ", "--freeze-initializers"];
    folder.expect("in.onnx --target avx2 --explain -q", 0, &phrases);
    folder.expect("in.onnx --target avx2 --explain --freeze-initializers", 0, &["0 plain"]);
}

#[test]
fn the_json_report_is_as_documented() {
    let folder = Folder::with(OVERRIDABLE);
    folder.expect("in.onnx -o out.onnx --target avx2 --report out.json", 0, &[]);
    let report: serde_json::Value = serde_json::from_slice(&folder.read("out.json")).unwrap();
    assert_eq!(report["format_version"], 1);
    assert_eq!(report["bytes_after"], folder.read("out.onnx").len());
    assert_eq!(report["reasons"][0]["node"], "first");

    let mut fields: Vec<_> =
        [&report, &report["reasons"][0]].iter().flat_map(|object| object.as_object().unwrap().keys()).collect();
    let mut documented: Vec<_> = rows(include_str!("../docs/report.md")).map(|row| row.0).collect();
    fields.sort();
    documented.sort();
    assert_eq!(fields, documented);
}

/// The table rows of a page that begin with code: that code, and the rest of the row.
fn rows(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |")?.split_once("` | "))
}

#[test]
fn the_passes_are_as_documented() {
    let listing = Folder::with(NETWORK).expect("passes", 0, &[]);
    let listed: Vec<_> = listing.lines().filter_map(|line| line.split_once(' ')).map(|row| row.0).collect();
    assert_eq!(listed, rows(include_str!("../docs/passes.md")).map(|row| row.0).collect::<Vec<_>>());
}

#[test]
fn every_option_is_documented() {
    let folder = Folder::with(NETWORK);
    for command in ["-h", "dump -h", "diff -h", "verify -h", "bench -h"] {
        let help = folder.expect(command, 0, &[]);
        for option in help.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(include_str!("../docs/cli.md").contains(option), "docs/cli.md lacks {option}");
        }
    }
}

#[test]
fn completions_and_the_man_page_hold_the_options() {
    let folder = Folder::with(NETWORK);
    for shell in ["bash", "zsh", "fish"] {
        folder.expect(&format!("completions {shell}"), 0, &["max-reorders", "verify"]);
    }
    folder.expect("man", 0, &[".TH nchwc-opt", r"\-\-max\-reorders", r"\-\-no\-hashes"]);
}

#[test]
fn a_dump_shows_the_graph_after_a_pass() {
    let folder = Folder::with(NETWORK);
    let dump = |pass| folder.expect(&format!("in.onnx --target avx2 -q --dump-after {pass}"), 0, &["graph main"]);
    assert!(!dump("dead-code").contains("nchwc.Conv"));
    assert!(dump("layout").contains("nchwc.Conv") && dump("layout").contains("= Relu("));
    assert!(!dump("fuse-activations").contains("= Relu("));
}

#[test]
fn check_writes_nothing_and_notices_any_change() {
    let folder = Folder::with(NETWORK);
    folder.expect("in.onnx -o out.onnx --check", 1, &["out.onnx is not what this run would write"]);
    assert!(!folder.path("out.onnx").exists());
    folder.expect("in.onnx -o out.onnx", 0, &[]);
    folder.expect("in.onnx -o out.onnx --check", 0, &["is up to date"]);
    folder.save("in.onnx", &NETWORK.replace("#1", "#2"), ExternalData::Never);
    folder.expect("in.onnx -o out.onnx --check", 1, &[]);
}

#[test]
fn max_reorders_is_a_gate() {
    let folder = Folder::with(NETWORK);
    folder.expect("in.onnx -o out.onnx --target avx2 --max-reorders 0", 1, &["1 reorder, and"]);
    assert!(!folder.path("out.onnx").exists());
    folder.expect("in.onnx -o out.onnx --target avx2 --max-reorders 1", 0, &[]);
    folder.expect("out.onnx --target avx2 --max-reorders 0", 2, &["need the original model"]);
}

#[test]
fn a_depfile_names_the_external_data() {
    let folder = Folder::with(NETWORK);
    folder.save("a#1.onnx", NETWORK, ExternalData::Always);
    folder.expect("a#1.onnx -o out.onnx --depfile out.d", 0, &[]);
    assert_eq!(String::from_utf8(folder.read("out.d")).unwrap(), "out.onnx: a\\#1.onnx a\\#1.onnx.data\n");
    assert!(folder.path("out.onnx.data").exists());
}

#[test]
fn a_dash_is_a_standard_stream() {
    let folder = Folder::with(NETWORK);
    folder.expect("in.onnx -o out.onnx", 0, &[]);
    let input = fs::File::open(folder.path("in.onnx")).unwrap();
    folder.command("- -o -").stdin(input).assert().success().stdout(folder.read("out.onnx"));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = Folder::with(NETWORK);
    for arguments in ["in.onnx -q -o -", "dump in.onnx", "passes", "man"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        folder.command(arguments).stdout(Stdio::from(writer)).assert().success().stderr("");
    }
}

#[test]
#[cfg(unix)]
fn a_limit_on_file_size_is_an_ordinary_error() {
    let folder = Folder::with(NETWORK);
    let script = r#"ulimit -f 1 && exec "$0" in.onnx -o out.onnx"#;
    Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_nchwc-opt")]).current_dir(&folder.0).assert().code(2);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

#[test]
fn one_bad_model_does_not_stop_the_others() {
    let folder = Folder::with(NETWORK);
    fs::write(folder.path("bad.onnx"), "").unwrap();
    folder.expect("bad.onnx in.onnx --out-dir fast", 2, &["bad.onnx"]);
    folder.expect("verify in.onnx fast/in.onnx", 0, &[]);
}

#[test]
fn threads_do_not_change_the_result() {
    let folder = Folder::with(NETWORK);
    folder.expect("-j 1 in.onnx -o out.onnx", 0, &[]);
    folder.expect("in.onnx -o out.onnx --check -j 5", 0, &[]);
    assert_eq!(folder.expect("-j 2 dump in.onnx", 0, &["graph"]), folder.expect("dump in.onnx -j 2", 0, &[]));
}

#[test]
fn no_color_wins() {
    let folder = Folder::with(NETWORK);
    let mut command = folder.command("passes");
    assert!(!printed(&command.assert().success()).contains('\x1b'));
    assert!(printed(&command.env("CLICOLOR_FORCE", "1").assert().success()).contains('\x1b'));
    assert!(!printed(&command.env("NO_COLOR", "1").assert().success()).contains('\x1b'));
}

#[test]
fn the_interface_changes_on_request() {
    let folder = Folder::with(NETWORK);
    folder.expect(
        "in.onnx -o last.onnx --verify --input-shape x=1,3,20,24 --channels-last x --channels-last y",
        0,
        &[],
    );
    folder.expect("dump last.onnx", 0, &["(x: float[1,20,24,3]) -> (y: float[1,20,24,32])"]);
    folder.expect("last.onnx -o first.onnx --verify --channels-first x --channels-first y", 0, &[]);
    folder.expect("verify in.onnx first.onnx", 0, &["x=1,3,20,24"]);
}

#[test]
fn a_failed_verify_leaves_the_old_output() {
    let folder = Folder::with(NETWORK);
    folder.expect("in.onnx -o out.onnx --verify", 0, &["the models match"]);
    let old = folder.read("out.onnx");
    folder.expect("in.onnx -o out.onnx --verify --weights f16 --tolerance 1e-7", 1, &["nothing was written"]);
    assert!(folder.read("out.onnx") == old);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 2);

    folder.expect("in.onnx -o out.onnx --verify --weights f16", 0, &["tolerance 1.0e-2", "rounded by up to"]);
    assert!(folder.read("out.onnx").len() < old.len());
}

#[test]
fn every_target_converts_to_every_other() {
    const TARGETS: [&str; 4] = ["avx2", "avx512", "portable", "onnx"];
    let folder = Folder::with(NETWORK);
    for from in TARGETS {
        folder.expect(&format!("in.onnx -o from.onnx --target {from}"), 0, &[]);
        for to in TARGETS {
            folder.expect(&format!("from.onnx -o to.onnx --target {to}"), 0, &[]);
            folder.expect("verify in.onnx to.onnx --input-shape x=2,3,9,14", 0, &[]);
            assert_eq!(folder.expect("dump to.onnx", 0, &[]).contains("nchwc.Conv"), to != "onnx", "{from} to {to}");
            assert_eq!(folder.read("from.onnx") == folder.read("to.onnx"), from == to, "{from} to {to}");
        }
    }
}

#[test]
fn a_model_blocked_elsewhere_needs_its_source_target() {
    let folder = Folder::with(NETWORK);
    folder.expect("in.onnx -o saved.onnx --target avx512", 0, &[]);
    folder.forget_target("saved.onnx");
    folder.expect("saved.onnx -o out.onnx", 2, &["--source-target"]);
    folder.expect("saved.onnx -o out.onnx --source-target avx512", 0, &[]);
    folder.expect("verify in.onnx out.onnx", 0, &[]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_guard_stops_a_model_on_the_wrong_cpu() {
    let foreign = if is_x86_feature_detected!("avx512f") { "avx2" } else { "avx512" };
    let folder = Folder::with(NETWORK);
    folder.expect(&format!("in.onnx -o out.onnx --target {foreign}"), 0, &[]);
    // Otherwise `verify` would run the model's expansion.
    folder.forget_target("out.onnx");
    folder.expect("verify in.onnx out.onnx", 1, &[&format!("built with --target {foreign}"), "--target portable"]);
}

#[test]
fn a_shared_filter_is_transformed_once() {
    let size = |second: &str| {
        let folder = Folder::with(&format!(
            "graph main (x: float[1,128,28,28]) -> (y) {{
                w = float[128,128,3,3]
                a = Conv<pads=[1,1,1,1]>(x, w)
                b = Relu(a)
                y = Conv<pads=[1,1,1,1]>(b, {second})
            }}"
        ));
        folder.expect("in.onnx -o out.onnx --target avx2 --cores 1", 0, &["2 by Winograd"]);
        folder.read("out.onnx").len() as f64
    };
    assert!(size("w") < 0.55 * size("float[128,128,3,3]"));
}

#[test]
fn a_volume_counts_as_one_layer_however_many_products_it_has() {
    let text = "graph main (x: float[1,64,8,24,24]) -> (y) { y = Conv<pads=[1,1,1,1,1,1]>(x, float[64,64,3,3,3]) }";
    let mut options = nchwc_opt::Options::default();
    (options.target, options.cores) = (nchwc_opt::Target::Avx2, 1);
    let report = nchwc_opt::optimize(&mut nchwc_opt::Model::from_text(text).unwrap(), &options).unwrap();
    assert_eq!((report.blocked_convolutions, report.rewrites["winograd"]), (1, 1));
}
