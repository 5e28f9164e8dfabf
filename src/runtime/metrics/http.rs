//! As much HTTP as a scraper or a probe needs: one request for each connection.

use httparse::Status;

const BAD_REQUEST: &str = "400 Bad Request";
/// Far above what a scraper or a browser sends.
pub(super) const LONGEST_REQUEST: usize = 16 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Metrics,
    Readiness,
    Liveness,
    Refused(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) target: Target,
    wants_body: bool,
}

impl Request {
    /// `None` until the headers have ended.
    pub(super) fn parse(input: &[u8]) -> Option<Self> {
        let refuse = |status| Some(Self { target: Target::Refused(status), wants_body: true });
        // Only whole lines are judged, so an endless one counts as too large whatever its bytes.
        let lines = &input[..memchr::memrchr(b'\n', input).map_or(0, |end| end + 1)];
        let mut headers = vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', lines).count()];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = httparse::ParserConfig::default()
            .ignore_invalid_headers_in_requests(true)
            .parse_request(&mut request, lines);
        let (method, address) = match parsed {
            _ if lines.first().is_some_and(u8::is_ascii_whitespace) => return refuse(BAD_REQUEST),
            Ok(Status::Complete(_)) => (request.method?, request.path?),
            Ok(Status::Partial) if input.len() < LONGEST_REQUEST => return None,
            Ok(Status::Partial) => return refuse("431 Request Header Fields Too Large"),
            Err(_) => return refuse(BAD_REQUEST),
        };
        let target = match address.split('?').next() {
            _ if !matches!(method, "GET" | "HEAD") => Target::Refused("405 Method Not Allowed"),
            Some("/metrics") => Target::Metrics,
            Some("/health") => Target::Readiness,
            Some("/health/live") => Target::Liveness,
            _ => Target::Refused("404 Not Found"),
        };
        Some(Self { target, wants_body: method != "HEAD" })
    }

    pub(super) fn respond(self, status: &str, body: &str) -> Vec<u8> {
        let version = if self.target == Target::Metrics { " version=0.0.4;" } else { "" };
        let (len, body) = (body.len(), if self.wants_body { body } else { "" });
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain;{version} charset=utf-8\r\n\
             Content-Length: {len}\r\nAllow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\n\
             Connection: close\r\n\r\n{body}"
        )
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(input: &[u8]) -> Option<Target> {
        Request::parse(input).map(|request| request.target)
    }

    #[test]
    fn a_request_is_answered_only_once_it_is_whole() {
        let request = b"GET /metrics?a=b HTTP/1.1\r\nHost: x\r\n\r\n";
        assert!((0..request.len()).all(|len| target(&request[..len]).is_none()));
        assert_eq!(target(request), Some(Target::Metrics));
        assert_eq!(target(b"HEAD /health HTTP/1.0\n\n"), Some(Target::Readiness));
    }

    #[test]
    fn anything_else_gets_its_status() {
        let endless = [b"GET / HTTP/1.1\r\n", &[b'a'; LONGEST_REQUEST][..]].concat();
        for (input, code) in [
            (&b"*1\r\n"[..], "400"),
            (b"SET a b\r\n", "400"),
            (b"\r\n", "400"),
            (b"GET / HTTP/1.1\r\nno colon\r\n\r\n", "404"),
            (b"POST /health HTTP/1.1\r\n\r\n", "405"),
            (&endless, "431"),
            (&[0; LONGEST_REQUEST], "431"),
        ] {
            assert!(matches!(target(input), Some(Target::Refused(it)) if it.starts_with(code)));
        }
    }
}
