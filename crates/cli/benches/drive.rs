//! A host that is never the bottleneck: `drive CALLS IN_FLIGHT PARAMS COMMAND...`.
//!
//! It prints the seconds until the answer to `initialize`, the median seconds of a call, and the calls a second.

use std::{
    collections::VecDeque,
    env,
    error::Error,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Instant,
};

const GREETING: &str = r#"{"jsonrpc":"2.0","id":"hello","method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"drive","version":"1"}}}"#;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [calls, in_flight, params, program, rest @ ..] = &arguments[..] else {
        return Err("too few arguments".into());
    };
    let (calls, in_flight, began): (usize, usize, _) =
        (calls.parse()?, in_flight.parse()?, Instant::now());
    let mut server = Command::new(program)
        .args(rest)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut input, output) = server
        .stdin
        .take()
        .zip(server.stdout.take())
        .ok_or("no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut receive = || match lines.next().transpose()? {
        Some(line) if line.contains(r#""result""#) && !line.contains(r#""isError":true"#) => {
            Ok::<(), Box<dyn Error>>(())
        }
        other => Err(format!("no result: {other:?}").into()),
    };
    input.write_all(format!("{GREETING}\n").as_bytes())?;
    receive()?;
    let (start, began) = (began.elapsed(), Instant::now());
    let (mut sent, mut times) = (VecDeque::new(), Vec::new());
    while times.len() < calls {
        let id = times.len() + sent.len();
        if id < calls && sent.len() < in_flight {
            let request = format!(
                "{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"tools/call\",\"params\":{params}}}\n"
            );
            sent.push_back(Instant::now());
            input.write_all(request.as_bytes())?;
        } else {
            receive()?;
            times.extend(sent.pop_front().map(|sent| sent.elapsed().as_secs_f64()));
        }
    }
    let rate = calls as f64 / began.elapsed().as_secs_f64();
    times.sort_by(f64::total_cmp);
    println!(
        "{} {} {rate}",
        start.as_secs_f64(),
        times.get(calls / 2).unwrap_or(&0.0)
    );
    drop(input);
    Ok(server.wait().map(drop)?)
}
