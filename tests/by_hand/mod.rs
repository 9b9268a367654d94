//! ONNX files built field by field, so that they can be wrong, and a folder to run the tool in.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use nchwc_opt::Model;
use prost::encoding::{WireType, encode_key, encode_varint};
use tempfile::TempDir;

pub const TOOL: &str = env!("CARGO_BIN_EXE_nchwc-opt");
const FLAGS: [&str; 8] = ["--target", "avx2", "--cost-model", "off", "--optimize-for", "size", "-j", "2"];
pub const FLOAT: i64 = 1;

/// A protobuf message. Field numbers are those of `proto/onnx.proto`.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn int(mut self, field: u32, value: i64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn with(mut self, field: u32, payload: impl AsRef<[u8]>) -> Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(payload.as_ref().len() as u64, &mut self.0);
        self.0.extend(payload.as_ref());
        self
    }

    pub fn ints(self, field: u32, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    pub fn with_all(self, field: u32, payloads: &[impl AsRef<[u8]>]) -> Self {
        payloads.iter().fold(self, |message, payload| message.with(field, payload))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn new() -> Message {
    Message::default()
}

pub fn entry(key: &str, value: &str) -> Message {
    new().with(1, key).with(2, value)
}

pub fn node(op: &str, inputs: &[&str], output: &str) -> Message {
    new().with_all(1, inputs).with(2, output).with(4, op)
}

/// A tensor that has no data yet.
pub fn tensor(name: &str, dtype: i64, dims: &[i64]) -> Message {
    new().ints(1, dims).int(2, dtype).with(8, name)
}

/// A float tensor of unknown shape, as an input or output.
pub fn port(name: &str) -> Message {
    new().with(1, name).with(2, new().with(1, new().int(1, FLOAT)))
}

/// From the input `x` to the output `y`.
pub fn graph(nodes: &[Message]) -> Message {
    new().with_all(1, nodes).with(2, "main").with(11, port("x")).with(12, port("y"))
}

pub fn model(graph: Message) -> Message {
    new().int(1, 8).with(8, new().int(2, 17)).with(7, graph)
}

/// The filter of [`convolution`], without data.
pub fn filter() -> Message {
    tensor("w", FLOAT, &[16, 16, 3, 3])
}

pub fn filter_data() -> Vec<u8> {
    (0..16 * 16 * 9).flat_map(|at| (at as f32 / 1e3).sin().to_le_bytes()).collect()
}

pub fn external_filter(location: &str) -> Message {
    filter().with(13, entry("location", location)).int(14, 1)
}

pub fn convolution(filter: Message) -> Message {
    model(graph(&[node("Conv", &["x", "w"], "c"), node("Relu", &["c"], "y")]).with(5, filter))
}

pub fn good_model() -> Message {
    convolution(filter().with(9, filter_data()))
}

pub fn from_text(text: &str) -> Vec<u8> {
    Model::from_text(text).unwrap().to_bytes().unwrap()
}

/// A temporary folder, in which the tool runs.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With the file `in.onnx`.
    pub fn holding(model: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write("in.onnx", model);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
        let mut names: Vec<_> = fs::read_dir(&self.0).unwrap().map(name).collect();
        names.sort();
        names
    }

    /// A rewrite that blocks all it can. On Unix it has 1 GB of memory, and runs after the shell commands `setup`.
    pub fn command(&self, setup: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(if cfg!(unix) { "sh" } else { TOOL });
        if cfg!(unix) {
            command.args(["-c", &format!("ulimit -d 1000000 2>/dev/null\n{setup}\nexec \"$@\""), "sh", TOOL]);
        }
        command.current_dir(&self.0).args(FLAGS).args(arguments);
        command
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &[&str]) {
        let output = self.command("", arguments).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {output:?}");
    }

    /// Checks that the tool fails with a short message that has all `words`, and adds nothing to the folder.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str], words: &[&str]) {
        let before = self.names();
        check_error(&self.command("", arguments).output().unwrap(), words);
        assert_eq!(self.names(), before);
    }

    #[track_caller]
    pub fn refuses(&self, input: &str, cause: &str) {
        self.fails(&[input, "-o", "out.onnx"], &[input, cause]);
    }

    /// The model `name` with the hashes of its weights, wherever they are stored.
    #[track_caller]
    pub fn dump(&self, name: &str) -> String {
        nchwc_opt::load(self.path(name)).unwrap().dump(&Default::default())
    }
}

#[track_caller]
pub fn check_error(output: &Output, words: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert!(message.lines().count() <= 2 && words.iter().all(|word| message.contains(word)), "{words:?}: {message}");
}

/// A folder in which `model` has been rewritten to `out.onnx`.
#[track_caller]
pub fn rewritten(model: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::holding(model);
    folder.succeeds(&["in.onnx", "-o", "out.onnx"]);
    folder
}

pub fn contains(file: &[u8], part: impl AsRef<[u8]>) -> bool {
    file.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}
