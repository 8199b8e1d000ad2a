//! A small HTTP server on this machine, which answers as Hugging Face's hub does unless a test says otherwise.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// The status and headers, and what follows them.
#[derive(Clone, Default)]
pub struct Answer {
    pub head: String,
    pub body: Vec<u8>,
    /// Whether the connection then stays open and silent.
    pub stalls: bool,
}

impl Answer {
    pub fn new(status: u16, headers: &[String], body: &[u8]) -> Self {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        );
        Self { head, body: body.into(), stalls: false }
    }

    /// A small file, which the hub serves itself.
    pub fn file(commit: &str, tag: &str, body: &[u8]) -> Self {
        Self::new(200, &[format!("X-Repo-Commit: {commit}"), format!("ETag: W/\"{tag}\"")], body)
    }

    /// A large file, which is stored at `location`.
    pub fn pointer(commit: &str, location: &str, body: &[u8]) -> Self {
        let (tag, size) =
            (format!("X-Linked-ETag: \"{}\"", sha256(body)), format!("X-Linked-Size: {}", body.len()));
        Self::new(
            302,
            &[format!("X-Repo-Commit: {commit}"), tag, size, format!("Location: {location}")],
            b"Found",
        )
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Default)]
struct State {
    answers: HashMap<String, Answer>,
    requests: Vec<String>,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for (stream, state) in listener.incoming().flatten().zip(std::iter::repeat(state)) {
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        server
    }

    /// With the default answer it hangs up, as if there were no network.
    pub fn set(&self, path: &str, answer: Answer) {
        self.state.lock().answers.insert(path.into(), answer);
    }

    /// Those since the last call, each as its method, its path and any token.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let [method, path, _] = lines.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
    let token = lines.iter().find_map(|line| line.split_once(": Bearer")).map_or("", |(_, token)| token);
    let answer = {
        let mut state = state.lock();
        state.requests.push(format!("{method} {path}{token}"));
        state.answers.get(path).cloned().unwrap_or_else(|| Answer::new(404, &[], b""))
    };
    stream.write_all(answer.head.as_bytes()).ok()?;
    stream.write_all(if method == "HEAD" { &[] } else { &answer.body }).ok()?;
    answer.stalls.then(|| drop(stream.read(&mut [0])))
}
