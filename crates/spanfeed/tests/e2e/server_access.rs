//! Who may reach a node's port, and within what limits.

use std::fs;
use std::net::SocketAddr;

use spanfeed_testkit::{Authority, Certs, DEADLINE, Nodes, Options, http, until};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::common::BINARY;

async fn one_node(args: &[&str]) -> Nodes {
    let mut nodes = Nodes::new(BINARY, Options::default()).await.args(args);
    nodes.start(1).await;
    nodes
}

async fn with_tls(certs: &Certs) -> Nodes {
    Nodes::new(BINARY, Options { tls: Some(certs.clone()), ..Options::default() }).await
}

/// Sends `text` as it is, and returns all that comes back before the node hangs up.
async fn exchange(addr: SocketAddr, text: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(addr).await.unwrap(), Vec::new());
    // A node that refuses early may reset the connection under the rest of the request.
    let _ = socket.write_all(text.as_bytes()).await;
    let read = tokio::time::timeout(DEADLINE, socket.read_to_end(&mut answer)).await;
    let _ = read.expect("the node never hung up");
    String::from_utf8(answer).unwrap()
}

async fn status_with(certs: &Certs, url: &str) -> Option<u16> {
    Some(certs.http().get(url).send().await.ok()?.status().as_u16())
}

fn append(to: &str, from: &str) {
    fs::write(to, [fs::read(to).unwrap(), fs::read(from).unwrap()].concat()).unwrap();
}

#[tokio::test]
async fn a_token_guards_every_route_but_health_and_can_be_replaced() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("token");
    fs::write(&file, "\u{feff}first-secret\r\n").unwrap();
    let flags = ["--token-file", file.to_str().unwrap()];
    let mut nodes =
        Nodes::new(BINARY, Options::default()).await.args(&flags).args(&["--log-level", "debug"]);
    nodes.add().spawn();
    nodes.add().spawn();
    let status = async |index: usize, path: &str, authorization: &str| {
        let request = nodes[index].build("GET", path).header("authorization", authorization);
        nodes[index].send(request).await.status
    };

    for index in 0..2 {
        until("an owner", || async { nodes[index].get("/api/v1/health").await.status == 200 })
            .await;
        for path in ["/status", "/metrics", "/debug/info", "/api/v1/captures", "/nothing"] {
            let refused = nodes[index].get(path).await;
            assert_eq!(refused.assert_status(401).headers["www-authenticate"], "Bearer");
        }
        for wrong in ["Bearer first-secre", "Bearer first-secret2", "Basic first-secret", "Bearer"]
        {
            assert_eq!(status(index, "/status", wrong).await, 401, "{wrong}");
        }
        // One of the two has to forward this.
        assert_eq!(status(index, "/api/v1/captures", "bearer first-secret").await, 200);
    }

    let create = ["changefeed", "create", "-c", "a", "--sink-uri", "blackhole://"];
    let refused = nodes.try_cli(&create).await;
    assert!(refused.assert_code(1).stderr.contains("--token-file"), "{refused:?}");
    nodes.cli(&[&create[..], &flags].concat()).await;

    fs::write(&file, "").unwrap();
    assert_eq!(status(0, "/status", "Bearer ").await, 401);
    assert_eq!(status(0, "/status", "Bearer first-secret").await, 200);
    fs::write(&file, "second-secret").unwrap();
    for index in 0..2 {
        assert_eq!(status(index, "/status", "Bearer first-secret").await, 401);
        assert_eq!(status(index, "/api/v1/captures", "Bearer second-secret").await, 200);
        assert!(!nodes[index].log().contains("-secret"));
    }
}

#[tokio::test]
async fn a_page_from_another_origin_is_refused_even_under_a_name_that_leads_here() {
    let nodes = one_node(&[]).await;
    nodes.create("a", "blackhole://", &[]).await;
    let (node, port) = (&nodes[0], nodes[0].addr.port());
    let (own, rebound) = (node.url(""), format!("rebound.example:{port}"));
    let status = async |method: &str, path: &str, headers: &[(&str, &str)]| {
        let request = node.build(method, path);
        let request = headers.iter().fold(request, |all, (name, value)| all.header(*name, *value));
        node.send(request).await.status
    };

    for headers in [
        &[("origin", "http://page.example")][..],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
        &[("host", &rebound)],
        &[("host", &rebound), ("origin", &format!("http://{rebound}"))],
    ] {
        assert_eq!(
            status("POST", "/api/v1/changefeeds/a/pause", headers).await,
            403,
            "{headers:?}"
        );
        assert_eq!(status("GET", "/metrics", headers).await, 403, "{headers:?}");
    }
    assert_eq!(nodes.detail("a").await["state"], "normal");

    for headers in [
        &[("origin", own.as_str()), ("sec-fetch-site", "same-origin")][..],
        &[("sec-fetch-site", "none")],
        &[("host", &format!("LocalHost:{port}"))],
        &[("host", &format!("[::1]:{port}"))],
    ] {
        assert_eq!(status("GET", "/api/v1/changefeeds", headers).await, 200, "{headers:?}");
    }
}

#[tokio::test]
async fn large_and_slow_requests_are_cut_off_while_others_are_served() {
    let nodes = one_node(&[]).await;
    let (addr, head) = (nodes[0].addr, "POST /api/v1/log HTTP/1.1\r\nHost: localhost\r\n");
    let post =
        async |rest: &str| exchange(addr, &format!("{head}Connection: close\r\n{rest}")).await;
    let padded = |bytes: usize| format!("{}{{\"log_level\":\"info\"}}", " ".repeat(bytes - 20));
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n100001\r\n{}", padded((1 << 20) + 1));
    let fits = format!("Content-Length: 1048576\r\n\r\n{}", padded(1 << 20));
    let long_header = format!("Padding: {}\r\n\r\n", "x".repeat(200_000));

    let (silent, slow_head, slow_body, declared, chunked, long_header, fits) = tokio::join!(
        exchange(addr, ""),
        exchange(addr, head),
        post("Content-Length: 100\r\n\r\n{"),
        post("Content-Length: 1048577\r\n\r\n"),
        post(&chunked),
        post(&long_header),
        post(&fits),
    );
    assert_eq!([silent, slow_head], ["", ""]);
    for (answer, status) in
        [(slow_body, 504), (declared, 413), (chunked, 413), (long_header, 431), (fits, 200)]
    {
        assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "not {status}: {answer}");
    }
}

#[tokio::test]
async fn without_allowed_names_tls_asks_for_no_certificate() {
    let authority = Authority::new("root");
    let mut nodes = with_tls(&authority.issue("node")).await;
    nodes.start(1).await;
    let answer = authority.anonymous_http().get(nodes[0].url("/status")).send().await;
    assert_eq!(answer.unwrap().status(), 200);
    assert!(http().get(format!("http://{}/status", nodes[0].addr)).send().await.is_err());
}

#[tokio::test]
async fn mutual_tls_admits_the_allowed_names_on_a_verified_chain_and_the_nodes_own() {
    let authority = Authority::new("root");
    let mut nodes =
        with_tls(&authority.issue("node")).await.args(&["--cert-allowed-cn", "admin,team"]);
    nodes.start(2).await;
    let (admin, stranger) = (authority.issue("admin"), authority.issue("stranger"));
    let member = authority.delegate("team").issue("member");
    let foreign = Authority::new("root").issue("admin");
    fs::copy(&admin.ca, &foreign.ca).unwrap();
    let borrower = authority.issue("borrower");
    append(&borrower.cert, &admin.cert);

    // One of the two forwards, under its own name.
    for index in 0..2 {
        let url = nodes[index].url("/api/v1/captures");
        for admitted in [&admin, &member] {
            assert_eq!(status_with(admitted, &url).await, Some(200));
        }
        for refused in [&stranger, &foreign, &borrower] {
            assert_eq!(status_with(refused, &url).await, None);
        }
        assert!(authority.anonymous_http().get(&url).send().await.is_err());
        assert!(nodes[index].log().contains("\"stranger\" is not in cert-allowed-cn"));
    }
    nodes.create("a", "blackhole://", &[]).await;
}

#[tokio::test]
async fn nodes_move_to_another_authority_without_a_restart() {
    let [old, new] = ["old", "new"].map(Authority::new);
    let (source, renewed) = (old.issue("source"), new.issue("node"));
    append(&source.ca, &renewed.ca);
    let (files, [old_admin, new_admin]) =
        (old.issue("node"), [&old, &new].map(|it| it.issue("admin")));
    let mut nodes =
        with_tls(&source).await.args(&files.flags()).args(&["--cert-allowed-cn", "admin,source"]);
    nodes.start(2).await;
    let statuses = async |client: &Certs| {
        let [first, second] = [0, 1].map(|index| nodes[index].url("/api/v1/captures"));
        [status_with(client, &first).await, status_with(client, &second).await]
    };
    assert_eq!(statuses(&new_admin).await, [None; 2]);

    // Halfway, the certificate does not fit the key.
    fs::copy(&renewed.cert, &files.cert).unwrap();
    assert_eq!(statuses(&old_admin).await, [Some(200); 2]);
    assert!(nodes[0].log().contains("does not fit the certificate"));

    fs::copy(&renewed.key, &files.key).unwrap();
    fs::copy(&renewed.ca, &files.ca).unwrap();
    assert_eq!(statuses(&new_admin).await, [Some(200); 2]);
    append(&old_admin.ca, &renewed.ca);
    assert_eq!(statuses(&old_admin).await, [None; 2]);
}
