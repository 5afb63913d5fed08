//! The `doubleentry` crate's witness for one log, whose key is the argument. It prints its own
//! key, and then answers a request a line, in hex.

use std::{env, error::Error, io};

use doubleentry::testing::TestWitness;

fn main() -> Result<(), Box<dyn Error>> {
    let log = env::args().nth(1).ok_or("give the log's key")?.parse()?;
    let mut witness = TestWitness::new("example.com/independent", [9; 32])?.log(log);
    println!("{}", witness.vkey());
    for line in io::stdin().lines() {
        let reply = witness.post(&hex::decode(line?)?);
        println!("{} {}", reply.status, hex::encode(reply.body));
    }
    Ok(())
}
