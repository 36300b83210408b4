use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::upstream::Upstream;

const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

async fn upstream() -> (Upstream, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (Upstream::new(crate::config::from_text("", None, Some(url)).unwrap().upstreams.remove(0), None), listener)
}

/// One call, answered on `socket` or else on a new connection.
async fn call(
    (upstream, listener): &(Upstream, TcpListener),
    socket: Option<TcpStream>,
    reply: &str,
) -> (ReplyBody, TcpStream) {
    let request = Request::get(upstream.settings.url.join(false, "/models", None).unwrap());
    let answer = async {
        let mut socket = match socket {
            Some(socket) => socket,
            None => listener.accept().await.unwrap().0,
        };
        let mut head = [0; 1024];
        assert!(socket.read(&mut head).await.unwrap() > 0 && head.starts_with(b"GET /v1/models HTTP/1.1\r\nhost: "));
        socket.write_all(reply.as_bytes()).await.unwrap();
        socket
    };
    let (response, socket) = tokio::join!(upstream.send(request.body(Full::default()).unwrap()), answer);
    (response.unwrap().into_body(), socket)
}

async fn finish(body: ReplyBody, upstream: &Upstream) {
    assert_eq!(body.collect().await.unwrap().to_bytes(), "ok");
    while upstream.pools.get().unwrap().idle.lock().is_empty() {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn a_connection_is_used_again_until_it_has_been_idle_too_long() {
    let ends = upstream().await;
    let (body, socket) = call(&ends, None, WHOLE).await;
    finish(body, &ends.0).await;
    let (body, mut socket) = call(&ends, Some(socket), WHOLE).await;
    finish(body, &ends.0).await;
    tokio::time::pause();
    tokio::time::sleep(SWEEP_EVERY * 2 + Duration::from_secs(1)).await;
    assert!(ends.0.pools.get().unwrap().idle.lock().is_empty());
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_reply_that_is_dropped_halfway_closes_its_connection() {
    let ends = upstream().await;
    let (body, mut socket) = call(&ends, None, WHOLE.trim_end_matches('k')).await;
    drop(body);
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    finish(call(&ends, None, WHOLE).await.0, &ends.0).await;
}

/// Puts a connection in memory into the pool, and returns its far end.
async fn pooled(upstream: &Upstream, is_http2: bool) -> DuplexStream {
    let ((near, far), pool) = (tokio::io::duplex(1 << 16), upstream.pools.get_or(Pool::start));
    let link = Link { io: Box::new(TokioIo::new(near)), is_forwarded: false, is_http2 };
    if let Connection::Http1 { mut sender, is_forwarded } = pool.handshake(link).await.unwrap() {
        sender.ready().await.unwrap();
        pool.put(Connection::Http1 { sender, is_forwarded });
    }
    far
}

async fn post(upstream: &Upstream, body: impl Into<Bytes>) -> Result<Response<ReplyBody>, SendError> {
    let request = Request::post(upstream.settings.url.join(false, "/files", None).unwrap());
    upstream.send(request.body(Full::new(body.into())).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_soon_after_its_reader_left_keeps_its_connection() {
    for (delay, is_kept) in [(CLOSING_TIME / 2, true), (CLOSING_TIME * 2, false)] {
        let (upstream, _listener) = upstream().await;
        let mut far = pooled(&upstream, false).await;
        let answer = async {
            far.read_u8().await.unwrap();
            far.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n").await.unwrap();
        };
        let mut body = tokio::join!(post(&upstream, ""), answer).0.unwrap().into_body();
        body.frame().await.unwrap().unwrap();
        body.expect_end();
        drop(body);
        tokio::time::sleep(delay).await;
        assert_eq!(far.write_all(b"0\r\n\r\n").await.is_ok(), is_kept);
        tokio::time::sleep(delay).await;
        assert_eq!(upstream.pools.get().unwrap().take().is_some(), is_kept);
    }
}

#[tokio::test]
async fn a_refusal_during_the_upload_is_read_though_the_server_hangs_up() {
    let (upstream, listener) = upstream().await;
    let listener = listener.into_std().unwrap();
    listener.set_nonblocking(false).unwrap();
    // On a thread of its own, so that it hangs up between one write and the next.
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap).take(20) {
            std::io::Read::read_exact(&mut socket, &mut [0; 1000]).unwrap();
            std::io::Write::write_all(
                &mut socket,
                b"HTTP/1.1 413 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
            )
            .unwrap();
        }
    });
    let body = Bytes::from(vec![b' '; 32 << 20]);
    for _ in 0..20 {
        assert_eq!(post(&upstream, body.clone()).await.unwrap().status(), 413);
    }
}

/// Answers every call with `length` bytes.
async fn serve_http2(far: DuplexStream, length: usize) {
    let (mut server, bytes) = (h2::server::handshake(far).await.unwrap(), Bytes::from(vec![b' '; length]));
    while let Some(Ok((_, mut reply))) = server.accept().await {
        reply.send_response(Response::new(()), false).unwrap().send_data(bytes.clone(), true).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_stop_reading_hold_up_no_one_on_their_http2_connection() {
    let (upstream, _listener) = upstream().await;
    let length = 2 * STREAM_WINDOW as usize;
    tokio::spawn(serve_http2(pooled(&upstream, true).await, length));
    let mut unread = Vec::new();
    for _ in 0..20 {
        unread.push(post(&upstream, "").await.unwrap());
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let read = post(&upstream, "").await.unwrap().into_body().collect();
    assert_eq!(tokio::time::timeout(Duration::from_secs(1), read).await.unwrap().unwrap().to_bytes().len(), length);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_retiring_http2_server_never_read_is_sent_again() {
    let (upstream, _listener) = upstream().await;
    tokio::spawn(serve_http2(pooled(&upstream, true).await, 2));
    let mut retiring = pooled(&upstream, true).await;
    let retire = async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        // Empty settings, then GOAWAY with no stream read and no error.
        let frames = [&[0, 0, 0, 4, 0, 0, 0, 0, 0][..], &[0, 0, 8, 7, 0, 0, 0, 0, 0], &[0; 8]];
        retiring.write_all(&frames.concat()).await.unwrap();
    };
    let (response, ()) = tokio::join!(post(&upstream, "once"), retire);
    assert_eq!(response.unwrap().into_body().collect().await.unwrap().to_bytes(), "  ");
}
