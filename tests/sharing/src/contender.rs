//! `contender SEED REQUESTS` takes leases of every kind, and appends to the file `turns` what it
//! holds: `take PID AMOUNT DEVICE...` after each grant and `give PID` before each release.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use gpuhost::{Host, Priority, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let [mut state, requests] = numbers?[..] else { return Err("give SEED and REQUESTS".into()) };
    let mut random = |below: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % below
    };
    let (host, pid) = (Host::start("contender")?, std::process::id());
    let mut turns = File::options().append(true).open("turns")?;
    // Under Wine, appends that race overwrite each other.
    let mut record = |line: String| {
        let lock = File::create("turns.lock")?;
        lock.lock().and_then(|()| turns.write_all(line.as_bytes()))
    };
    let devices: Vec<_> = host.devices().into_iter().filter(|it| !it.id.is_software()).collect();

    // All start together, when their input is closed.
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new())?;
    for _ in 0..requests {
        let (request, cards) = match random(8) {
            0 => (Request::device(&devices[random(devices.len() as u64) as usize].id), 1),
            1 => (Request::any(), 2),
            _ => (Request::any(), 1),
        };
        let (request, amount) = match (random(3), (1 + random(5)) << 30) {
            (0, _) => (request.whole_card(), "whole".into()),
            (1, bytes) => (request.book_memory(bytes), bytes.to_string()),
            _ => (request, "0".into()),
        };
        let priority = if random(8) == 0 { Priority::Background } else { Priority::Interactive };
        let leases = host.lease_several(request.priority(priority), cards)?;
        let ids: Vec<_> = leases.iter().map(|lease| lease.device_id().as_str()).collect();
        record(format!("take {pid} {amount} {}\n", ids.join(" ")))?;
        std::thread::sleep(Duration::from_micros(random(1000)));
        record(format!("give {pid}\n"))?;
    }
    Ok(())
}
