//! Models by name and from a hub. Every address is that of a server which the test has started.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::forge::*;
use crate::server::{Answer, Server, sha256};
use crate::support::scratch::Scratch;
use crate::support::weights::{checkpoint, entries};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const NET: &str = "/me/nets/resolve/main/onnx/net.onnx";
const INSPECT: &str = "inspect hf:me/nets/onnx/net.onnx --json";
const SEA_RAFT: &str = "/MemorySlices/Tartan-C-T-TSKH-spring540x960-M/resolve/main/model.safetensors";
const RAFT_SMALL: &str = "raft_small_C_T_V2-01064c6d.pth";

/// A user's folder, the hub, and the storage that it redirects to.
struct World {
    scratch: Scratch,
    hub: Server,
    storage: Server,
}

fn net(op: &str) -> Vec<u8> {
    model(&[input("x", FLOAT, "2"), node(&format!("y = {op} x")), output("y")])
}

impl World {
    fn new() -> Self {
        Self { scratch: Scratch::new(), hub: Server::start(), storage: Server::start() }
    }

    fn publish(&self, path: &str, commit: &str, body: &[u8]) {
        let stored = format!("/{}", sha256(body));
        self.hub.set(path, Answer::pointer(commit, &format!("{}{stored}", self.storage.url), body));
        self.storage.set(&stored, Answer::new(200, &[], body));
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.scratch.command(line);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_ascii_uppercase();
            if ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|start| upper.starts_with(start))
                || upper.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        command.env("HF_HOME", self.scratch.path("hf")).env("HF_ENDPOINT", format!("{}/", self.hub.url));
        command.env("ANYWARP_MODELS_MIRROR", &self.storage.url);
        command
    }

    /// What it printed as JSON, or else its error.
    fn run_with(&self, line: &str, variables: &[(&str, &str)]) -> Result<Value, String> {
        let ran = self.command(line).envs(variables.iter().copied()).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr).into_owned();
        assert!(matches!(ran.status.code(), Some(0 | 1)), "{line}: {said}");
        if ran.status.success() { Ok(serde_json::from_slice(&ran.stdout).unwrap()) } else { Err(said) }
    }

    fn run(&self, line: &str) -> Result<Value, String> {
        self.run_with(line, &[])
    }

    /// Files and folders, apart from the caches' own.
    fn left(&self) -> Vec<String> {
        ["hf/hub", "cache/models"]
            .into_iter()
            .flat_map(|folder| self.scratch.tree(folder))
            .map(|(name, _)| name)
            .collect()
    }

    fn cached(&self) -> Vec<String> {
        let listed = self.run("models --json").unwrap();
        let cached = listed["models"].as_array().unwrap().iter().filter(|model| model["cached"] == true);
        cached.map(|model| model["name"].as_str().unwrap().into()).collect()
    }
}

fn assert_says(outcome: Result<Value, String>, words: &[&str]) {
    assert!(
        outcome.as_ref().is_err_and(|said| words.iter().all(|word| said.contains(word))),
        "{words:?}: {outcome:?}"
    );
}

#[test]
fn a_hubs_file_is_cached_as_its_own_client_does_and_follows_its_branch() {
    let (world, first) = (World::new(), net("Neg"));
    world.publish(NET, COMMIT, &first);
    assert_eq!(world.run(INSPECT).unwrap()["operators"]["Neg"], 1);
    let read = |name: &str| world.scratch.read(&format!("hf/hub/models--me--nets/{name}"));
    assert_eq!(
        (read("refs/main"), read(&format!("snapshots/{COMMIT}/onnx/net.onnx"))),
        (COMMIT.into(), first.clone())
    );
    assert!(cfg!(windows) || read(&format!("blobs/{}", sha256(&first))) == first);
    assert_eq!(world.storage.requests().len(), 1);

    world.run("run hf://me/nets/onnx/net.onnx -i 1,2 -o out.json --json").unwrap();
    world.run("bench hf:me/nets/onnx/net.onnx --seconds 0 --json").unwrap();
    assert_eq!(world.storage.requests(), [""; 0]);

    world.publish(NET, &COMMIT.replace('0', "f"), &net("Abs"));
    world.hub.requests();
    assert_eq!(world.run_with(INSPECT, &[("HF_HUB_OFFLINE", "1")]).unwrap()["operators"]["Neg"], 1);
    assert_eq!(
        world.run(&INSPECT.replace("nets/", &format!("nets@{COMMIT}/"))).unwrap()["operators"]["Neg"],
        1
    );
    assert_eq!(world.hub.requests(), [""; 0]);
    assert_eq!(world.run(INSPECT).unwrap()["operators"]["Abs"], 1);
    world.hub.set(NET, Answer::default());
    assert_eq!(world.run(INSPECT).unwrap()["operators"]["Abs"], 1);

    world.publish(NET, COMMIT, &first);
    world.run_with(INSPECT, &[("HF_HUB_CACHE", "elsewhere")]).unwrap();
    assert_eq!(world.scratch.list("elsewhere"), ["models--me--nets"]);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let (world, body) = (World::new(), net("Neg"));
    // The repository has been renamed.
    world.hub.set(NET, Answer::new(307, &["Location: /new".into()], b""));
    world.publish("/new", COMMIT, &body);
    world.scratch.write("hf/token", "stored\n");
    world.run_with(INSPECT, &[("HF_TOKEN", "secret")]).unwrap();
    assert_eq!(world.hub.requests(), [NET, "/new"].map(|path| format!("HEAD {path} secret")));
    assert_eq!(world.storage.requests(), [format!("GET /{}", sha256(&body))]);

    // The content's own address is redirected too.
    let other = net("Abs");
    world.hub.set("/relay", Answer::new(302, &[format!("Location: {}/stored", world.storage.url)], b""));
    world.storage.set("/stored", Answer::new(200, &[], &other));
    world.hub.set("/new", Answer::pointer(&COMMIT.replace('0', "f"), "/relay", &other));
    world.run_with(INSPECT, &[("HF_TOKEN", "secret")]).unwrap();
    assert_eq!(world.hub.requests().last().unwrap(), "GET /relay secret");
    assert_eq!(world.storage.requests(), ["GET /stored"]);

    world.run(INSPECT).unwrap();
    assert_eq!(world.hub.requests()[0], format!("HEAD {NET} stored"));
    world.run_with(INSPECT, &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).unwrap();
    assert_eq!(world.hub.requests()[0], format!("HEAD {NET}"));
    world.run_with("inspect raft-small", &[("HF_TOKEN", "secret")]).unwrap_err();
    assert_eq!(world.storage.requests(), [format!("GET /{RAFT_SMALL}")]);
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let (world, proxy, body) = (World::new(), Server::start(), net("Neg"));
    let answer = Answer::file(COMMIT, "tag", &body);
    world.hub.set(NET, answer.clone());
    proxy.set(&format!("{}{NET}", world.hub.url), answer);
    let rows: [(&[_], _); 3] = [
        (&[("HTTP_PROXY", &*proxy.url)], true),
        (&[("all_proxy", &proxy.url)], true),
        (&[("http_proxy", &proxy.url), ("NO_PROXY", "localhost, 127.0.0.1")], false),
    ];
    for (variables, is_used) in rows {
        world.run_with(INSPECT, variables).unwrap();
        assert_eq!(
            [world.hub.requests().is_empty(), !proxy.requests().is_empty()],
            [is_used; 2],
            "{variables:?}"
        );
    }
}

#[test]
fn a_models_external_data_comes_with_it() {
    let world = World::new();
    let stored = |name, location| tensor(name, FLOAT, &[2], external(location, 0));
    let nodes = graph(&["s = Add x v", "y = Add s w"], "y");
    world.publish(
        NET,
        COMMIT,
        &model(&[input("x", FLOAT, "2"), stored("v", "net v.data"), stored("w", "./w/0"), nodes]),
    );
    world.publish("/me/nets/resolve/main/onnx/net%20v.data", COMMIT, bytemuck::cast_slice(&[10_f32, 20.0]));
    let line = "run hf:me/nets/onnx/net.onnx -i 1,2 -o y.npy --json";
    assert_says(world.run(line), &["onnx/w/0", "404"]);
    world.publish("/me/nets/resolve/main/onnx/w/0", COMMIT, bytemuck::cast_slice(&[100_f32, 200.0]));
    for offline in ["0", "1"] {
        world.run_with(line, &[("HF_HUB_OFFLINE", offline)]).unwrap();
        assert!(world.scratch.read("y.npy").ends_with(bytemuck::cast_slice(&[111_f32, 222.0])));
    }
}

#[test]
fn a_failed_download_leaves_nothing_and_says_what_to_do() {
    let (world, body) = (World::new(), net("Neg"));
    let (good, other) = (Answer::file(COMMIT, &sha256(&body), &body), net("Abs"));
    let cut = Answer { body: body[..9].into(), ..good.clone() };
    let stored = |path: &str, answer: Answer| {
        world.storage.set(path, answer);
        Answer::pointer(COMMIT, &format!("{}{path}", world.storage.url), &body)
    };
    let rows = [
        (Answer::default(), "cannot download"),
        (Answer { stalls: true, ..Answer::default() }, "in time"),
        (Answer::new(404, &[], b""), "check the names"),
        (Answer::new(401, &[], b""), "HF_TOKEN"),
        (Answer::new(503, &[], b""), "503"),
        (Answer::new(200, &[], b"<html>Sign in"), "not a hub's"),
        (Answer::new(302, &[format!("Location: {NET}")], b""), "without end"),
        (Answer::file("../../up", "tag", &body), "not a hub's"),
        (Answer::file(COMMIT, "../../up", &body), "not a hub's"),
        (Answer::file(COMMIT, &sha256(&other), &body), "SHA-256"),
        (Answer::file(COMMIT, COMMIT, &body), "Git checksum"),
        (cut.clone(), "broke off"),
        (Answer { stalls: true, ..cut }, "broke off"),
        (stored("/short", Answer::new(200, &[], &body[..9])), "after 9 of"),
        (stored("/long", Answer::new(200, &[], &body.repeat(2))), "longer"),
        (stored("/gone", Answer::new(403, &[], b"")), "403"),
    ];
    let (url, place) =
        (format!("{}{NET}", world.hub.url), world.scratch.path("cache/models/hf/me/nets/onnx/net.onnx"));
    let place = place.components().collect::<std::path::PathBuf>().display().to_string();
    for (answer, word) in rows {
        let patience = if answer.stalls { "1" } else { "60" };
        world.hub.set(NET, answer);
        let outcome = world
            .run_with(INSPECT, &[("HF_HUB_ETAG_TIMEOUT", patience), ("HF_HUB_DOWNLOAD_TIMEOUT", patience)]);
        assert_says(outcome, &[word, &url, &place]);
        assert_eq!(world.left(), [""; 0], "{word}");
    }
    assert_says(world.run_with(INSPECT, &[("HF_HUB_OFFLINE", "yes")]), &["HF_HUB_OFFLINE", &url, &place]);
    world.hub.requests();
    for name in ["hf:me/nets", "hf:me/nets/", "hf:me/../x", "hf:me/nets/../../x", "hf:me/nets@../x", "hf:"] {
        assert_says(world.run(&format!("inspect {name}")), &["hf:OWNER/REPO/FILE"]);
    }
    world.scratch.write("cache/models/hf/me/nets/onnx/net.onnx", &body);
    world.run(INSPECT).unwrap();
    assert_eq!(world.hub.requests(), [""; 0]);
}

#[cfg(unix)]
#[test]
fn an_interrupted_download_leaves_nothing() {
    let (world, body) = (World::new(), net("Neg"));
    let good = Answer::file(COMMIT, &sha256(&body), &body);
    world.hub.set(NET, Answer { body: body[..9].into(), stalls: true, ..good.clone() });
    for (signal, left) in [("INT", 0), ("KILL", 1)] {
        let mut child = world.command(INSPECT).stderr(std::process::Stdio::null()).spawn().unwrap();
        let end = Instant::now() + Duration::from_secs(60);
        while world.left().is_empty() && Instant::now() < end {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(world.left().len(), 1);
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        assert!(child.wait().unwrap().code().is_none() && world.left().len() == left, "{signal}");
    }
    // The next download clears up after a kill.
    world.hub.set(NET, good);
    world.run(INSPECT).unwrap();
    assert_eq!(world.scratch.list("hf/hub"), ["models--me--nets"]);
}

#[test]
fn a_named_model_is_downloaded_once_and_only_when_it_is_named() {
    let (world, weights) = (World::new(), std::fs::read(checkpoint(&entries("RAFT small")).path()).unwrap());
    world.scratch.frames("in", [24, 16], &[0.0, 1.0]);
    let flow = |name: &str| {
        world.run(&format!("flow in/0.png in/1.png -o f.flo --json --iterations 1 --weights {name}"))
    };
    let requests = || [world.hub.requests(), world.storage.requests()].concat();
    world.publish(SEA_RAFT, COMMIT, &weights);

    world.run("flow in/0.png in/1.png -o f.flo --json").unwrap();
    assert_says(flow("neuflow"), &["no such file", "neuflow2, sea-raft, raft-large, raft-small"]);
    assert_says(flow("./sea-raft"), &["no such file"]);
    assert_says(world.run("run sea-raft -o out"), &["--weights"]);
    world.scratch.write("raft-large", &weights);
    assert_eq!(flow("raft-large").unwrap()["model"], "RAFT small");
    assert!(world.cached().is_empty() && requests().is_empty());

    // Unlike a file, a folder of that name does not win.
    world.scratch.write("sea-raft/README.md", "");
    assert_eq!((flow("sea-raft").unwrap()["model"].as_str(), requests().len()), (Some("RAFT small"), 2));
    world.run("inspect SEA_RAFT --json").unwrap();
    assert!(world.cached() == ["sea-raft"] && requests().is_empty());

    let before = world.left();
    for (name, file, word) in
        [("neuflow2", "neuflow_mixed.pth", "2152e111910de"), ("raft-small", RAFT_SMALL, "be 01064c6d")]
    {
        let (url, place) =
            (format!("{}/{file}", world.storage.url), world.scratch.path("cache").join("models").join(file));
        for (answer, word) in
            [(Answer::new(200, &[], &weights), word), (Answer::default(), "cannot download")]
        {
            world.storage.set(&format!("/{file}"), answer);
            assert_says(flow(name), &[word, &url, &place.display().to_string()]);
            assert_eq!(world.left(), before);
        }
    }
    world.scratch.write(&format!("cache/models/{RAFT_SMALL}"), &weights);
    requests();
    flow("raft-small").unwrap();
    assert!(world.cached() == ["sea-raft", "raft-small"] && requests().is_empty());
    assert_says(flow("raft-small --cache-dir other"), &["other"]);
}

#[test]
fn the_list_has_each_models_publisher() {
    let ran = World::new()
        .command("models")
        .env_remove("HF_ENDPOINT")
        .env_remove("ANYWARP_MODELS_MIRROR")
        .output()
        .unwrap();
    let text = String::from_utf8(ran.stdout).unwrap();
    let words = [
        "neuflow2",
        "36 MB",
        "Apache-2.0",
        "1.99 / 3.28",
        "https://huggingface.co/MemorySlices/",
        "https://download.pytorch.org/",
    ];
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
    // The manual's table is the same.
    let manual = std::fs::read_to_string(crate::in_repository("docs/weights.md")).unwrap();
    for model in anywarp::download::models() {
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{}`", model.name))).unwrap();
        let facts = [
            format!("{} MB", model.megabytes),
            model.licence.into(),
            format!("{:.2} / {:.2}", model.error[0], model.error[1]),
        ];
        assert!(facts.iter().all(|fact| row.contains(fact)), "{row}");
    }
}
