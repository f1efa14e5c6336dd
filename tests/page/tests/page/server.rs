//! A running `gpuhost settings`, and requests to it that are spelt out byte for byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use gpuhost_harness::{Machine, Value};

/// A process that ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Server {
    pub address: Address,
    pub process: Process,
}

impl Server {
    pub fn on(machine: &Machine) -> Self {
        Server::run(&mut machine.gpuhost_command("settings --no-open"))
    }

    pub fn run(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut process, mut first) = (Process(child), String::new());
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
        Server { address: Address::parse(first.trim()), process }
    }
}

#[derive(Clone)]
pub struct Address {
    pub url: String,
    pub port: u16,
    pub token: String,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.body))
    }
}

impl Address {
    pub fn parse(url: &str) -> Self {
        let parts = url.strip_prefix("http://127.0.0.1:").and_then(|rest| rest.split_once('/'));
        let (port, token) = parts.unwrap_or_else(|| panic!("{url:?} is not the page's address"));
        Address { url: url.into(), port: port.parse().unwrap(), token: token.replace('/', "") }
    }

    /// The headers that the page itself sends.
    pub fn own_headers(&self) -> String {
        let host = format!("127.0.0.1:{}", self.port);
        format!("Host: {host}\r\nOrigin: http://{host}\r\nContent-Type: application/json\r\n")
    }

    pub fn get(&self, route: &str) -> Reply {
        self.send(&format!("GET /{}/{route}", self.token), &self.own_headers(), "")
    }

    pub fn post(&self, route: &str, body: impl ToString) -> Reply {
        self.send(&format!("POST /{}/{route}", self.token), &self.own_headers(), &body.to_string())
    }

    pub fn send(&self, line: &str, headers: &str, body: &str) -> Reply {
        let mut reply = String::new();
        self.begin(line, headers, body).read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// Sends a request, and leaves the reply unread.
    pub fn begin(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let end = format!("Content-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
        stream.write_all(format!("{line} HTTP/1.1\r\n{headers}{end}").as_bytes()).unwrap();
        stream
    }
}
