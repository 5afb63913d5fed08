//! A server for the tests that does what each request's arguments say.
//!
//! `say`: write these pieces, each a string or an array of bytes, instead of a response.
//! `bytes`: answer with a string this long. `exit`: exit with this code.
//! The file `answers` may map a method, with any cursor appended, to the text of its result, or to `never`.
//! All that it receives is appended to the file `$RECEIVED`.

use std::{
    env,
    fs::File,
    io::{self, BufRead, Write},
    process, thread,
    time::Duration,
};

use serde_json::{Value, json};

fn main() -> io::Result<()> {
    let received =
        env::var_os("RECEIVED").map(|path| File::options().create(true).append(true).open(path));
    let (mut received, mut line) = (received.transpose()?, Vec::new());
    while io::stdin().lock().read_until(b'\n', &mut line)? > 0 {
        received
            .iter_mut()
            .try_for_each(|file| file.write_all(&line))?;
        obey(&serde_json::from_slice(&line).unwrap_or_default())?;
        line.clear();
    }
    Ok(())
}

fn obey(request: &Value) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let arguments = &request["params"]["arguments"];
    if let Some(code) = arguments["exit"].as_i64() {
        process::exit(code as i32);
    } else if let Some(pieces) = arguments["say"].as_array() {
        for piece in pieces {
            let bytes = piece.as_str().map_or_else(
                || serde_json::from_value(piece.clone()),
                |text| Ok(Vec::from(text)),
            )?;
            stdout.write_all(&bytes).and_then(|()| stdout.flush())?;
            thread::sleep(Duration::from_millis(20));
        }
    } else if let Some(length) = arguments["bytes"].as_u64() {
        let data = "A".repeat(length as usize);
        writeln!(
            stdout,
            r#"{{"jsonrpc":"2.0","id":{},"result":{{"data":"{data}"}}}}"#,
            request["id"]
        )?;
    } else if let Some(result) = prepared(request) {
        if result == "never" {
            return Ok(());
        }
        writeln!(
            stdout,
            r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#,
            request["id"]
        )?;
    } else if let Some(batch) = request.as_array() {
        writeln!(stdout, "{}", batch.iter().map(answer).collect::<Value>())?;
    } else if request.get("id").and(request.get("method")).is_some() {
        writeln!(stdout, "{}", answer(request))?;
    }
    Ok(())
}

fn prepared(request: &Value) -> Option<String> {
    let answers: Value = serde_json::from_slice(&std::fs::read("answers").ok()?).ok()?;
    let key = format!(
        "{}{}",
        request["method"].as_str()?,
        request["params"]["cursor"].as_str().unwrap_or_default()
    );
    answers[key].as_str().map(str::to_owned)
}

fn answer(request: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": request["params"]["arguments"].get("result").unwrap_or(&json!({}))})
}
