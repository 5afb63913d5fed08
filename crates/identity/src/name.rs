//! A name for a server that was given none.

use std::path::Path;

use mcp_receipt_core::PartKind;

use crate::{
    Coverage, file_name, pattern,
    survey::{UNNAMED, has_code_extension},
};

/// Names that many servers' files and folders share.
const GENERIC: [&str; 16] = [
    "", "__main__", "app", "bin", "build", "cli", "debug", "dist", "index", "lib", "main", "out",
    "release", "run", "server", "src",
];

pub(crate) fn default_name(main: Option<&Coverage>, entry: &str, program: &Path) -> String {
    let Some(Coverage { part, path, .. }) = main else {
        return telling_name(program);
    };
    let script = without_version(&file_name(Path::new(entry)));
    // One project may hold several servers.
    let tells_apart = has_code_extension(Path::new(entry))
        && !GENERIC.contains(&script.as_str())
        && script.replace('_', "-") != part.name;
    match part.kind {
        PartKind::File => telling_name(path),
        PartKind::Checkout if part.name == UNNAMED => telling_name(&path.join(entry)),
        PartKind::Checkout if tells_apart => format!("{}/{script}", part.name),
        _ => part.name.clone(),
    }
}

fn telling_name(path: &Path) -> String {
    let mut names = path
        .ancestors()
        .map(|path| without_version(&file_name(path)));
    names
        .find(|name| !GENERIC.contains(&name.as_str()))
        .unwrap_or_else(|| "server".to_owned())
}

fn without_version(name: &str) -> String {
    let noise = pattern!(
        r"(?:^|[-_.@])(?:v?\d+(?:\.\d+)+.*|v\d+(?:[-_.].*)?)$|\.(?:[cm]?[jt]s|py|exe|jar|sh|rb|wasm)$"
    );
    String::from_utf8_lossy(&noise.replace(name.as_bytes(), b"")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_and_generic_names_are_left_out() {
        for (path, name) in [
            ("/opt/github-mcp-v1.2.3-linux", "github-mcp"),
            ("/opt/weather_v2.py", "weather"),
            ("/opt/weather-1.4/dist/index.js", "weather"),
            ("/opt/weather/v2/server.py", "weather"),
            ("/opt/s3-vault.exe", "s3-vault"),
            ("/server", "server"),
        ] {
            assert_eq!(telling_name(Path::new(path)), name);
        }
    }
}
