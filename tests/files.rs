//! Ordinary files work, nothing in them is lost, and no output is ever half there.

mod by_hand;

use by_hand::*;

/// What [`good_model`] becomes.
fn expected() -> String {
    let dump = rewritten(good_model()).dump("out.onnx");
    assert!(dump.contains("nchwc.Conv"), "{dump}");
    dump
}

/// With `in.onnx` and its data file `data`.
fn with_external_data(data: &str) -> Folder {
    let folder = Folder::holding(convolution(external_filter(data)));
    folder.write(data, filter_data());
    folder
}

#[test]
fn paths_may_have_spaces_any_script_and_capitals() {
    let folder = Folder::new();
    folder.write("мои модели/模型 1.ONNX", convolution(external_filter("βάρη/w 1.bin")));
    folder.write("мои модели/βάρη/w 1.bin", filter_data());
    folder.succeeds(&["мои модели/模型 1.ONNX", "-o", "new folder/نموذج 🙂.ONNX"]);
    assert_eq!(folder.dump("new folder/نموذج 🙂.ONNX"), expected());
}

#[test]
fn nodes_may_be_unsorted() {
    let nodes = [node("Relu", &["c"], "y"), node("Conv", &["x", "w"], "c")];
    let unsorted = model(graph(&nodes).with(5, filter().with(9, filter_data())));
    assert_eq!(rewritten(unsorted).dump("out.onnx"), expected());
}

#[test]
fn names_that_the_tool_would_choose_stay_the_users() {
    let expected = expected();
    let defined = expected.lines().filter_map(|line| line.strip_prefix("  ")?.split([':', ' ']).next());
    let names: Vec<&str> = defined.filter(|name| !["c", "y"].contains(name)).collect();
    assert!(!names.is_empty());
    let nodes = [node("Conv", &["x", "w"], "c"), node("Relu", &["c"], "y")];
    let add = |graph: Message, name: &&str| graph.with(1, node("Sin", &["x"], name)).with(12, port(name));
    let crowded = names.iter().fold(graph(&nodes).with(5, filter().with(9, filter_data())), add);
    let dump = rewritten(model(crowded)).dump("out.onnx");
    for name in names {
        let line = dump.lines().find(|line| line.starts_with(&format!("  {name}:"))).unwrap();
        assert!(line.contains("= Sin(") || line.contains("= Identity("), "{dump}");
    }
}

#[test]
fn notes_and_newer_fields_are_carried_over() {
    let alpha = new().with(1, "alpha").int(20, 1).with(13, "attribute doc").with(99, "attribute field");
    let nodes = [
        node("Conv", &["x", "w"], "a").with(6, "node doc").with(9, entry("key", "node metadata")),
        node("Relu", &["a"], "b").with(99, "node field"),
        node("LeakyRelu", &["b"], "c").with(5, alpha),
        node("Pow", &["c", "k"], "y"),
    ];
    let graph = graph(&nodes)
        .with(5, filter().with(9, filter_data()))
        .with(5, tensor("k", FLOAT, &[]).with(9, 1.5_f32.to_le_bytes()).with(12, "tensor doc"))
        .with(11, port("z").with(3, "input doc").with(99, "input field"))
        .with(10, "graph doc")
        .with(99, "graph field");
    let model = model(graph).with(2, "producer").with(6, "model doc").with(14, entry("key", "model metadata"));
    let written = rewritten(model.with(99, "model field")).read("out.onnx");
    assert!(contains(&written, "com.microsoft.nchwc"));
    let docs = ["attribute", "node", "tensor", "input", "graph", "model"].map(|owner| format!("{owner} doc"));
    let fields = ["attribute", "node", "input", "graph", "model"].map(|owner| format!("{owner} field"));
    for note in docs.iter().chain(&fields).map(String::as_str).chain(["node metadata", "model metadata", "producer"]) {
        assert!(contains(&written, note), "{note}");
    }
}

#[test]
fn every_encoding_of_a_tensor_is_read() {
    let dump = |tensor| rewritten(model(graph(&[node("Keep", &["x", "k"], "y")]).with(5, tensor))).dump("out.onnx");
    let (floats, doubles) =
        ([1_f32, -2.0].map(f32::to_le_bytes).concat(), [1_f64, -2.0].map(f64::to_le_bytes).concat());
    // The type, the length, the data as listed, and the same as raw bytes.
    let cases: [(i64, i64, Message, &[u8]); 14] = [
        (1, 2, new().with(4, &floats), &floats),
        (1, 2, new().with(4, &floats[..4]).with(4, &floats[4..]), &floats),
        (3, 2, new().ints(5, &[1, -2]), &[1, 254]),
        (5, 1, new().int(5, -2), &[254, 255]),
        (6, 1, new().int(5, -2), &[254, 255, 255, 255]),
        (7, 1, new().int(7, -2), &(-2_i64).to_le_bytes()),
        (9, 2, new().ints(5, &[1, 0]), &[1, 0]),
        (10, 1, new().int(5, 0xbc00), &[0, 0xbc]),
        (11, 2, new().with(10, &doubles), &doubles),
        (12, 1, new().int(11, 0xffff_fffe), &[254, 255, 255, 255]),
        (13, 1, new().int(11, -1), &[255; 8]),
        (14, 1, new().with(4, &floats), &floats),
        (16, 1, new().int(5, 0x3f80), &[0x80, 0x3f]),
        (22, 3, new().ints(5, &[0x21, 3]), &[0x21, 3]),
    ];
    for (dtype, len, listed, raw) in cases {
        let header = tensor("k", dtype, &[len]);
        assert_eq!(dump(Message([header.0.clone(), listed.0].concat())), dump(header.with(9, raw)));
    }
    for (tensor, data) in
        [(tensor("k", 8, &[1]).with(6, "a string"), "a string"), (tensor("k", 77, &[3]).with(9, "newer"), "newer")]
    {
        let folder = rewritten(model(graph(&[node("Keep", &["x", "k"], "y")]).with(5, tensor)));
        assert!(contains(&folder.read("out.onnx"), data));
    }
}

#[test]
fn one_infinity_in_a_large_weight_is_noticed() {
    // The second Conv reads half of the first one's channels. It may give the rest zero weights only if they are finite.
    let text = "graph main (x: float[1,32,8,8]) -> (p, y) {
        a = Conv(x, float[32,32,3,3]{0.25})
        p, q = Split<axis=1>(a, int64[2]{13,19})
        y = Conv(q, float[16,19,1,1])
    }";
    let operators = |file: &[u8]| {
        let dump = rewritten(file).dump("out.onnx");
        dump.lines().filter_map(|line| Some(line.split_once(" = ")?.1.split(['<', '(']).next()?.to_owned())).collect()
    };
    let mut file = from_text(text);
    let finite: Vec<String> = operators(&file);
    let weight = file.windows(4).position(|bytes| bytes == 0.25_f32.to_le_bytes()).unwrap();
    file[weight + 4 * 12 * 32 * 9..][..4].copy_from_slice(&f32::INFINITY.to_le_bytes());
    assert_ne!(operators(&file), finite);

    // A run that only writes finds it while writing, and any other before.
    let folder = Folder::holding(file);
    folder.succeeds(&["in.onnx", "-o", "late.onnx", "--external-data", "always"]);
    folder.succeeds(&["in.onnx", "-o", "late.onnx", "--external-data", "always", "--check"]);
}

#[test]
fn weights_go_where_they_are_asked_to() {
    let expected = expected();
    for (is_external, choice, has_data) in
        [(false, "auto", false), (false, "always", true), (true, "auto", true), (true, "never", false)]
    {
        let folder = if is_external { with_external_data("w.bin") } else { Folder::holding(good_model()) };
        folder.succeeds(&["in.onnx", "-o", "out/m.onnx", "--external-data", choice]);
        assert_eq!(folder.path("out/m.onnx.data").exists(), has_data, "{choice}");
        assert_eq!(folder.dump("out/m.onnx"), expected);
    }
}

#[test]
fn external_data_is_read_only_from_the_models_folder() {
    let folder = Folder::new();
    folder.write("private.bin", filter_data());
    for location in ["../private.bin", "inner/../../private.bin", folder.path("private.bin").to_str().unwrap()] {
        folder.write("model/in.onnx", convolution(external_filter(location)));
        folder.refuses("model/in.onnx", "outside the model's folder");
    }
}

#[test]
fn an_input_is_replaced_only_by_force() {
    let expected = expected();
    for data in ["in.onnx.data", "w.bin"] {
        for spelling in 0..3 {
            let folder = with_external_data(data);
            folder.write("inner/file", "");
            let absolute = folder.path("in.onnx");
            let output = ["in.onnx", "./inner/../in.onnx", absolute.to_str().unwrap()][spelling];
            folder.fails(&["in.onnx", "-o", output], &["in.onnx", "--force"]);
            folder.succeeds(&["in.onnx", "-o", output, "--force"]);
            assert_eq!(folder.dump("in.onnx"), expected);
        }
    }
}

#[test]
fn a_path_through_a_folder_that_is_yet_to_be_made_does_not_replace_the_input() {
    let folder = Folder::holding(good_model());
    folder.fails(&["in.onnx", "-o", "absent/../in.onnx"], &["in.onnx"]);
    assert_eq!(folder.read("in.onnx"), good_model().0);
}

#[test]
fn the_data_of_an_input_that_stays_is_never_replaced() {
    let folder = with_external_data("out.onnx.data");
    for output in ["out.onnx", "out.onnx.data"] {
        folder.fails(&["in.onnx", "-o", output], &["out.onnx.data"]);
        folder.fails(&["in.onnx", "-o", output, "--force"], &["out.onnx.data"]);
    }
    assert_eq!(folder.read("out.onnx.data"), filter_data());
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, Permissions};
    use std::io::Read;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_input_folder_may_be_read_only() {
        let (inputs, outputs) = (with_external_data("w.bin"), Folder::new());
        let set_mode = |name, mode| fs::set_permissions(inputs.path(name), Permissions::from_mode(mode)).unwrap();
        let modified = || inputs.path("").metadata().unwrap().modified().unwrap();
        let before = modified();
        for (name, mode) in [("in.onnx", 0o444), ("w.bin", 0o444), ("", 0o555)] {
            set_mode(name, mode);
        }
        inputs.succeeds(&["in.onnx", "-o", outputs.path("out.onnx").to_str().unwrap()]);
        set_mode("", 0o755);
        // Permissions do not bind root, but a temporary file would show in the folder's time.
        assert_eq!(modified(), before);
        assert_eq!(outputs.dump("out.onnx"), expected());
    }

    #[test]
    fn links_as_in_the_hugging_face_cache_are_followed() {
        let folder = Folder::new();
        folder.write("blobs/1a", convolution(external_filter("model.onnx_data")));
        folder.write("blobs/2b", filter_data());
        folder.write("snapshots/main/config.json", "{}");
        symlink("../../blobs/1a", folder.path("snapshots/main/model.onnx")).unwrap();
        symlink("../../blobs/2b", folder.path("snapshots/main/model.onnx_data")).unwrap();
        folder.succeeds(&["snapshots/main/model.onnx", "-o", "out.onnx"]);
        assert_eq!(folder.dump("out.onnx"), expected());
    }

    #[test]
    fn data_is_found_beside_the_real_model() {
        let (real, folder) = (with_external_data("w.bin"), Folder::new());
        symlink(real.path("in.onnx"), folder.path("link.onnx")).unwrap();
        folder.succeeds(&["link.onnx", "-o", "out.onnx"]);
        assert_eq!(folder.dump("out.onnx"), expected());
    }

    #[test]
    fn links_that_lead_elsewhere_are_refused() {
        let elsewhere = with_external_data("w.bin");
        for (location, link, target) in [("w.bin", "w.bin", "w.bin"), ("inner/w.bin", "inner", "")] {
            let folder = Folder::holding(convolution(external_filter(location)));
            symlink(elsewhere.path(target), folder.path(link)).unwrap();
            folder.refuses("in.onnx", "leads outside");
        }
    }

    #[test]
    fn a_link_to_the_input_counts_as_the_input() {
        let folder = with_external_data("in.onnx.data");
        symlink("in.onnx", folder.path("soft.onnx")).unwrap();
        symlink(".", folder.path("here")).unwrap();
        fs::hard_link(folder.path("in.onnx"), folder.path("hard.onnx")).unwrap();
        for output in ["soft.onnx", "hard.onnx", "here/in.onnx"] {
            folder.fails(&["in.onnx", "-o", output], &[output, "--force"]);
        }
        folder.succeeds(&["in.onnx", "-o", "here/in.onnx", "--force"]);
        assert_eq!(folder.dump("in.onnx"), expected());
    }

    const OVERWRITE: [&str; 5] = ["large.onnx", "-o", "out.onnx", "--external-data", "always"];

    /// With an old `out.onnx` and its data, and a `large.onnx` that takes a while to write.
    fn with_old_output() -> Folder {
        let folder = with_external_data("w.bin");
        folder.succeeds(&["in.onnx", "-o", "out.onnx"]);
        let filter = tensor("w", FLOAT, &[1024, 1024, 1, 1]).with(9, vec![1; 4 << 20]);
        folder.write("large.onnx", convolution(filter));
        folder
    }

    #[test]
    fn a_failed_write_leaves_the_old_output() {
        let folder = with_old_output();
        let before = folder.names();
        let output = folder.command("trap '' XFSZ; ulimit -f 64", &OVERWRITE).output().unwrap();
        check_error(&output, &["cannot write out.onnx"]);
        assert_eq!((folder.names(), folder.dump("out.onnx")), (before, expected()));
    }

    /// Sends `signal` to a run that is writing, and returns whether that ended it.
    fn interrupt(folder: &Folder, signal: &str) -> bool {
        let before = folder.names();
        let mut child = folder.command("", &OVERWRITE).stderr(Stdio::piped()).spawn().unwrap();
        while folder.names() == before && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        if child.try_wait().unwrap().is_none() {
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        }
        let mut message = String::new();
        child.stderr.take().unwrap().read_to_string(&mut message).unwrap();
        let code = child.wait().unwrap().code();
        std::assert_matches!(code, None | Some(0 | 130), "{message}");
        code != Some(0)
    }

    #[test]
    fn a_signal_leaves_a_whole_output() {
        let folder = with_old_output();
        folder.succeeds(&["large.onnx", "-o", "new.onnx"]);
        let (wholes, before) = ([expected(), folder.dump("new.onnx")], folder.names());
        for signal in ["INT", "TERM", "KILL"] {
            // The run may win the race.
            assert!((0..20).any(|_| interrupt(&folder, signal)), "{signal} always came too late");
            assert!(wholes.contains(&folder.dump("out.onnx")));
            assert!(signal == "KILL" || folder.names() == before, "{:?}", folder.names());
        }
    }
}
