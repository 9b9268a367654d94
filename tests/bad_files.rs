//! Files that are no models, are malformed, or ask for too much: a short error or a sound result, and never a crash.

mod by_hand;

use by_hand::*;

#[track_caller]
fn check_refused(file: impl AsRef<[u8]>, cause: &str) {
    Folder::holding(file).refuses("in.onnx", cause);
}

#[test]
fn other_kinds_of_file_are_named() {
    let files: [(&[u8], &str); 9] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html><body>Not found</body></html>", "HTML"),
        (b"PK\x03\x04\x00\x00\x08\x08archive/data.pkl", "zip"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03", "gzip"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x1c\0\0\0TFL3\x14\0\x20\0", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM\0\0\x0a\0", ".ort"),
    ];
    for (file, cause) in files {
        check_refused(file, cause);
    }
}

#[test]
fn a_missing_file_and_a_folder_are_refused() {
    let folder = Folder::new();
    folder.refuses("absent.onnx", "os error 2");
    folder.write("folder.onnx/file", "");
    folder.refuses("folder.onnx", "folder");
}

#[test]
fn every_truncation_is_refused() {
    let whole = model(graph(&[node("Add", &["x", "w"], "y")]).with(5, tensor("w", FLOAT, &[]).with(9, [0; 4]))).0;
    assert!((0..whole.len()).all(|len| nchwc_opt::Model::from_bytes(whole[..len].to_vec()).is_err()));
    check_refused(&good_model().0[..5000], "truncated");
}

#[test]
fn malformed_graphs_are_refused() {
    check_refused(model(graph(&[node("Add", &["x", "y"], "a"), node("Relu", &["a"], "y")])), "cycle");
    check_refused(model(graph(&[node("Relu", &["y"], "y")])), "cycle");
    check_refused(model(graph(&[node("Relu", &["ghost"], "y")])), "\"ghost\" is used but undefined");
    check_refused(model(graph(&[])), "\"y\" is used but undefined");
    check_refused(model(graph(&[node("Relu", &["x"], "y"), node("Abs", &["x"], "y")])), "\"y\" is defined twice");
}

#[test]
fn malformed_tensors_are_refused() {
    check_refused(convolution(filter().with(9, [0; 12])), "does not match its shape");
    check_refused(convolution(filter().with(4, [0; 12])), "does not match its shape");
    check_refused(convolution(tensor("w", FLOAT, &[1 << 40])), "does not match its shape");
    check_refused(convolution(tensor("w", FLOAT, &[-1, -1]).with(9, [0; 4])), "negative");
    check_refused(convolution(tensor("w", FLOAT, &[1 << 32, 1 << 32])), "overflows");
}

#[test]
fn external_data_must_be_there_in_full() {
    let folder = Folder::holding(convolution(external_filter("w.bin")));
    folder.refuses("in.onnx", "\"w.bin\": it is missing");
    folder.write("w.bin", &filter_data()[1..]);
    folder.refuses("in.onnx", "too short");
    for (offset, cause) in [("-1", "offset"), ("18446744073709551615", "too short")] {
        folder.write("in.onnx", convolution(external_filter("w.bin").with(13, entry("offset", offset))));
        folder.refuses("in.onnx", cause);
    }
}

#[test]
fn fields_that_could_be_lost_are_refused_by_number() {
    check_refused(convolution(filter().with(9, filter_data()).int(99, 1)), "field 99 of TensorProto");
    check_refused(good_model().with(8, new().with(1, "a").int(99, 1)), "field 99 of OperatorSetIdProto");
    check_refused(good_model().with(14, entry("a", "b").int(99, 1)), "field 99 of StringStringEntryProto");
    let shaped = new().with(1, "z").with(2, new().with(1, new().with(2, new().int(99, 1))));
    check_refused(model(graph(&[node("Relu", &["x"], "y")]).with(11, shaped)), "field 99 of TensorShapeProto");
}

#[test]
fn nesting_is_limited() {
    let nested = |depth: usize| {
        let around = |inner| node("Nest", &["x"], "y").with(5, new().with(1, "body").int(20, 5).with(6, inner));
        model((0..depth).fold(graph(&[node("Relu", &["x"], "y")]), |inner, _| graph(&[around(inner)])))
    };
    rewritten(nested(64));
    check_refused(nested(65), "nested more than 64");
    check_refused(nested(3000), "nested more than 64");
}

/// A model with a convolution, and functions from `f0` to `f{depth}`, of which all but the last have `body`.
fn calling(depth: usize, body: impl Fn(usize) -> String) -> Vec<u8> {
    let function = |level| format!("function local.f{level} (a) -> (b) {{ {} }}\n", body(level + 1));
    let functions: String = (0..depth).map(function).collect();
    from_text(&format!(
        "graph main (x: float[1,8,4,4]) -> (y) {{ c = Conv(x, float[8,8,1,1])\n y = local.f0(c) }}
        {functions} function local.f{depth} (a) -> (b) {{ b = Sin(a) }}"
    ))
}

#[test]
fn function_expansion_is_limited() {
    check_refused(calling(40, |next| format!("t = local.f{next}(a)\n b = local.f{next}(t)")), "expand to more than");
    check_refused(calling(1, |_| "b = local.f0(a)".into()), "call themselves");
    check_refused(calling(100, |next| format!("b = local.f{next}(a)")), "more than 64 deep");
}

#[test]
fn folding_is_limited() {
    let doublings: String = (0..60).map(|at| format!("k{} = Concat<axis=0>(k{at}, k{at})\n", at + 1)).collect();
    for lines in [
        "k = ConstantOfShape(int64[3]{4096,4096,4096})",
        "k = Expand(float{1}, int64[2]{1000000,1000000})",
        "k = Tile(float[2]{1,2}, int64[1]{10000000000})",
        "k = Range(int64{0}, int64{100000000000}, int64{1})",
        "k = Pad(float[1]{1}, int64[2]{0,2000000000})",
        "k = Add(float[100000,1], float[1,100000])",
        &format!("k0 = float[2]{{1,2}}\n{doublings} k = Neg(k60)"),
    ] {
        let folder = rewritten(from_text(&format!("graph main () -> (k) {{ {lines} }}")));
        assert!(folder.read("out.onnx").len() < 1 << 20, "{lines}");
    }
}

#[test]
fn very_many_groups_or_parts_stay_plain() {
    let parts: String = (1..512).map(|part| format!("p{part}, ")).collect();
    for lines in [
        "y = Conv<group=21845>(x, float[43690,3,1,1])",
        &format!("a = MaxPool<kernel_shape=[2,2]>(x)\n {parts} y = Split<axis=1, num_outputs=512>(a)"),
    ] {
        let folder =
            rewritten(from_text(&format!("opset 18\ngraph main (x: float[1,65535,2,2]) -> (y) {{ {lines} }}")));
        assert!(folder.read("out.onnx").len() < 1 << 20);
    }
}

#[test]
fn very_large_kernels_stay_whole() {
    for (shape, lines) in [
        ("1,16,65536,4", "y = Conv<dilations=[1,3], pads=[0,3,0,3]>(x, float[1,16,65536,3])"),
        ("1,16,8,8", "y = ConvTranspose(x, float[16,1,256,256])"),
        ("1,16,300,300,300", "y = ConvTranspose<pads=[250,250,250,0,0,0]>(x, float[16,16,2,2,2])"),
        ("1,16,64,64,64", "y = Conv(x, float[1,16,64,2,64])"),
        (
            "1,16,200,200",
            "a = Conv(x, float[16,16,1,1])\n b = Resize(a, _, float[4]{1,1,2,2})\n y = Conv(b, float[1,16,256,256])",
        ),
    ] {
        let folder = rewritten(from_text(&format!("graph main (x: float[{shape}]) -> (y) {{ {lines} }}")));
        assert!(folder.read("out.onnx").len() < 100 << 20, "{lines}");
    }
}

#[test]
fn a_node_with_too_many_outputs_passes_through() {
    let folder = rewritten(from_text(
        "graph main (x: float[1,32,16,16]) -> (y) {
            a = Conv(x, float[32,32,1,1])
            left, right = Concat<axis=1>(a)
            b = Conv(right, float[32,32,1,1])
            joined = Concat<axis=1>(left, b)
            y = Conv(joined, float[32,64,1,1])
        }",
    ));
    let dump = nchwc_opt::Model::from_bytes(folder.read("out.onnx")).unwrap().dump(&Default::default());
    assert!(dump.lines().any(|line| line.contains("left") && line.contains("right") && line.contains("= Concat")));
}

#[test]
fn constants_of_old_subgraphs_keep_apart() {
    let branch = |name: &str, weight: f32| {
        let weight = tensor("w", FLOAT, &[]).with(9, weight.to_le_bytes());
        let body = new().with(1, node("Add", &["x", "w"], "t")).with(5, weight).with(12, port("t"));
        new().with(1, name).with(6, body).int(20, 5)
    };
    let choice = node("If", &["x"], "y").with(5, branch("then_branch", 2.0)).with(5, branch("else_branch", 3.0));
    let old = nchwc_opt::Model::from_bytes(model(graph(&[choice])).int(1, 3).0).unwrap();
    let dump = nchwc_opt::Model::from_bytes(old.to_bytes().unwrap()).unwrap().dump(&Default::default());
    assert!(dump.contains("float{2}") && dump.contains("float{3}"), "{dump}");
}

#[test]
fn filters_may_contradict_each_other_on_unknown_channels() {
    let folder = rewritten(from_text(
        r#"graph main (x: float[1,C,32,32]) -> (a, b) {
            large = Resize<mode="linear">(x, _, float[4]{1,1,2,2})
            a = Conv(large, float[32,32,1,3])
            b = Conv(x, float[32,33,1,1])
        }"#,
    ));
    let dump = nchwc_opt::Model::from_bytes(folder.read("out.onnx")).unwrap().dump(&Default::default());
    assert!(dump.contains("= Resize"), "{dump}");
}

#[test]
fn a_filter_may_contradict_a_concat_of_unequal_maps() {
    let folder = rewritten(from_text(
        "graph main (x: float[1,32,56,56]) -> (y) {
            a = Conv<group=32, pads=[1,1,1,1]>(x, float[32,1,3,3])
            b = Conv<group=32>(a, float[32,1,3,3])
            joined = Concat<axis=1>(x, a, b)
            y = Conv(joined, float[32,97,1,1])
        }",
    ));
    let dump = nchwc_opt::Model::from_bytes(folder.read("out.onnx")).unwrap().dump(&Default::default());
    assert!(dump.contains("= Concat<axis=1>(x, a, b)"), "{dump}");
}
