//! The report page. `cargo test --test page -- --include-ignored` also drives it in Chromium.
#![cfg(feature = "cli")]

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use nchwc_opt::Model;

/// Over 2,000 nodes: residual blocks, then a convolution that cannot be blocked and whose name is markup.
fn network() -> String {
    const BLOCKS: usize = 520;
    let block = |n: usize| {
        let next = n + 1;
        format!(
            "c{n} = Conv<pads=[1,1,1,1]>(v{n}, float[32,32,3,3]) @conv{n}.a
             d{n} = Conv(c{n}, float[32,32,1,1]) @conv{n}.b
             s{n} = Add(d{n}, v{n})
             v{next} = Relu(s{n})\n"
        )
    };
    let blocks: String = (0..BLOCKS).map(block).collect();
    format!(
        r#"graph g (v0: float[1,32,28,28], filter: float[8,32,1,1]) -> (y) {{
            {blocks}
            y = Conv(v{BLOCKS}, filter) @"<!--</script><img src=x onerror=alert(1)>"
        }}"#
    )
}

fn report(folder: &Path) -> String {
    nchwc_opt::save(&Model::from_text(&network()).unwrap(), folder.join("in.onnx")).unwrap();
    let args = ["in.onnx", "-o", "out.onnx", "--target", "avx2", "--report", "page.html"];
    Command::new(env!("CARGO_BIN_EXE_nchwc-opt")).current_dir(folder).args(args).assert().success();
    fs::read_to_string(folder.join("page.html")).unwrap()
}

#[test]
fn page_is_self_contained_and_the_same_every_run() {
    let [first, second] = [(); 2].map(|()| report(tempfile::tempdir().unwrap().path()));
    assert!(first == second, "the pages differ");
    assert_eq!(first.matches("</script>").count(), 2);
    for markup in ["<img", "<!--", "<link", "://"] {
        assert!(!first.contains(markup), "the page holds {markup}");
    }
}

#[test]
#[ignore = "needs `chromium` on the PATH"]
fn page_works_in_a_browser() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("checked.html");
    let checks = include_str!("checks.js");
    fs::write(&page, format!("{}<script type=module>{checks}</script>", report(folder.path()))).unwrap();
    let browser = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-quic", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--window-size=1500,950", "--virtual-time-budget=10000", "--dump-dom"])
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(&page)
        .assert()
        .success();
    let dom = String::from_utf8_lossy(&browser.get_output().stdout);
    let title = dom.split_once("<title>").and_then(|split| split.1.split_once("</title>"));
    assert_eq!(title.unwrap().0, "passed");
}
