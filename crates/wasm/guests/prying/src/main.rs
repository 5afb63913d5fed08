//! A guest for the tests, whose tools try what their names say on the argument `q`.

#[cfg(feature = "sockets")]
mod sockets;

use std::{
    env, fs,
    hash::{BuildHasher, RandomState},
    hint::black_box,
    io::{self, BufRead, Write},
    process, thread,
    time::{Duration, Instant, SystemTime},
};

use serde_json::{Value, json};

fn main() -> io::Result<()> {
    let (mut is_greeted, mut calls) = (false, 0);
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let params = &request["params"];
        let result = match request["method"].as_str() {
            Some("initialize") => {
                is_greeted = true;
                json!({})
            }
            Some("tools/call") if is_greeted => {
                calls += 1;
                let outcome = attempt(
                    params["name"].as_str().unwrap_or_default(),
                    params["arguments"]["q"].as_str().unwrap_or_default(),
                );
                json!({"calls": calls, "text": outcome.map_or_else(|error| format!("failed: {error}"), |text| format!("done: {text}"))})
            }
            _ => continue,
        };
        println!(
            "{}",
            json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
        );
    }
    Ok(())
}

fn attempt(tool: &str, target: &str) -> io::Result<String> {
    match tool {
        "read" => fs::read_to_string(target),
        "write" => fs::write(target, "x").map(|()| String::new()),
        "remove" => fs::remove_file(target).map(|()| String::new()),
        #[allow(deprecated, reason = "its successor is not stable on WASI")]
        "swap" => fs::remove_dir(target)
            .and_then(|()| fs::soft_link("../home", target))
            .map(|()| String::new()),
        "variables" => Ok(format!("{:?}", Vec::from_iter(env::vars()))),
        #[cfg(feature = "sockets")]
        "connect" => sockets::connect(target)
            .map(|()| String::new())
            .map_err(io::Error::other),

        "roll" => {
            let start = Instant::now();
            thread::sleep(Duration::from_millis(5));
            Ok(format!(
                "{:?} {:?} {}",
                SystemTime::now(),
                start.elapsed(),
                RandomState::new().hash_one(target)
            ))
        }
        "loop" => loop {
            black_box(());
        },
        "sleep" => loop {
            thread::sleep(Duration::from_secs(1000));
        },
        "bomb" => loop {
            black_box(vec![1u8; 1 << 20].leak());
        },
        "flood" => loop {
            io::stdout().write_all(&[b' '; 4096])?;
        },
        "trap" => process::abort(),
        "exit" => process::exit(0),
        _ => Ok(String::new()),
    }
}
