//! An MCP server that searches and reads text files. It is an ordinary stdio program, and checks
//! no path: the sandbox decides what it can see.

use std::{
    fs,
    io::{self, BufRead, Write},
    path::Path,
};

use serde_json::{Value, json};

const MAX_MATCHES: usize = 100;

fn main() -> io::Result<()> {
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?).unwrap_or_default();
        let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else {
            continue;
        };
        let response = match answer(method, &request["params"]) {
            Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            None => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such method or tool"}})
            }
        };
        io::stdout().write_all(format!("{response}\n").as_bytes())?;
    }
    Ok(())
}

fn answer(method: &str, params: &Value) -> Option<Value> {
    let argument = |name: &str| params["arguments"][name].as_str().unwrap_or_default();
    let outcome = match (method, params["name"].as_str()) {
        ("initialize", _) => {
            let info = json!({"name": "notes", "version": env!("CARGO_PKG_VERSION")});
            return Some(
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}),
            );
        }
        ("tools/list", _) => {
            let search = tool(
                "search",
                "Finds the lines that hold a text, in any case, in all files under a folder.",
                &["folder", "text"],
            );
            return Some(json!({"tools": [search, tool("read", "Gives a text file.", &["path"])]}));
        }
        ("tools/call", Some("read")) => fs::read_to_string(argument("path")),
        ("tools/call", Some("search")) => {
            let mut matches = Vec::new();
            search(
                argument("folder").as_ref(),
                &argument("text").to_lowercase(),
                &mut matches,
            )
            .map(|()| matches.join("\n"))
        }
        _ => return None,
    };
    let (is_error, text) = (
        outcome.is_err(),
        outcome.unwrap_or_else(|error| error.to_string()),
    );
    Some(json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}

fn tool(name: &str, description: &str, arguments: &[&str]) -> Value {
    let properties: Value = arguments
        .iter()
        .map(|name| (*name, json!({"type": "string"})))
        .collect();
    let schema = json!({"type": "object", "properties": properties, "required": arguments});
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn search(folder: &Path, wanted: &str, matches: &mut Vec<String>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            search(&path, wanted, matches)?;
        } else if let Ok(text) = fs::read_to_string(&path) {
            let found = (1..)
                .zip(text.lines())
                .filter(|(_, line)| line.to_lowercase().contains(wanted));
            let room = MAX_MATCHES - matches.len();
            matches.extend(
                found
                    .take(room)
                    .map(|(number, line)| format!("{}:{number}: {line}", path.display())),
            );
        }
    }
    Ok(())
}
