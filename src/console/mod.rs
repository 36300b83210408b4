//! The web console: the files under `web/`, served as they are written. Its data comes from the admin API.

use axum::Router;
use axum::response::Redirect;
use axum::routing::{MethodRouter, get};
use http::{HeaderValue, header};
use tower_http::set_header::SetResponseHeaderLayer;

/// The page shows text from models and callers. Trusted Types make the browser refuse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const PAGE: &str = include_str!("web/index.html");

/// Each file's route, media type and text.
macro_rules! assets {
    ($($media_type:literal: [$($name:literal),+ $(,)?],)+) => {
        &[$($((concat!("/console/", $name), $media_type, include_str!(concat!("web/", $name))),)+)+]
    };
}

const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": [
        "style/controls.css",
        "style/data.css",
        "style/playground.css",
        "style/shell.css",
        "style/theme.css",
    ],
    "text/javascript; charset=utf-8": [
        "address.js",
        "api.js",
        "dom.js",
        "format.js",
        "history.js",
        "main.js",
        "pages/cost.js",
        "pages/locked.js",
        "pages/overview.js",
        "pages/playground.js",
        "pages/requests.js",
        "pages/tools.js",
        "parts/alerts.js",
        "parts/chart.js",
        "parts/failure.js",
        "parts/icons.js",
        "parts/inventory.js",
        "parts/journal.js",
        "parts/shell.js",
        "parts/table.js",
        "parts/timeline.js",
        "parts/welcome.js",
        "parts/widgets.js",
        "playground/chat.js",
        "playground/conversation.js",
        "playground/report.js",
        "playground/settings.js",
        "playground/snippets.js",
        "poll.js",
        "preferences.js",
        "text/en.js",
        "text/index.js",
        "text/zh.js",
    ],
};

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = file("text/html; charset=utf-8", PAGE);
    let router = Router::new()
        .route("/", get(async || Redirect::temporary("/console")))
        .route("/console", page.clone())
        .route("/console/", page);
    let router =
        ASSETS.iter().fold(router, |router, &(route, media_type, text)| router.route(route, file(media_type, text)));
    let set = |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    router.route_layer((
        set(header::CONTENT_SECURITY_POLICY, POLICY),
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        set(header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old modules must not meet new ones.
        set(header::CACHE_CONTROL, "no-cache"),
    ))
}

fn file<S: Clone + Send + Sync + 'static>(media_type: &'static str, text: &'static str) -> MethodRouter<S> {
    get(move || async move { ([(header::CONTENT_TYPE, media_type)], text) })
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use axum::body::{Body, to_bytes};
    use axum::response::Response;
    use tower::ServiceExt;

    use super::*;

    async fn fetch(route: &str) -> Response {
        routes().oneshot(http::Request::get(route).body(Body::empty()).unwrap()).await.unwrap()
    }

    fn files_under(path: &Path) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
            Err(_) => vec![path.to_owned()],
        }
    }

    #[tokio::test]
    async fn serves_every_file_under_the_policy() {
        let web = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/console/web");
        let files = files_under(&web);
        assert_eq!(files.len(), ASSETS.len() + 1, "`ASSETS` must list every file but the page");
        for path in files {
            let name = path.strip_prefix(&web).unwrap().to_str().unwrap();
            let response = fetch(&format!("/console/{}", name.trim_end_matches("index.html"))).await;
            assert_eq!(response.headers()[header::CONTENT_SECURITY_POLICY], POLICY, "{name}");
            assert_eq!(response.headers()[header::X_CONTENT_TYPE_OPTIONS], "nosniff", "{name}");
            assert_eq!(to_bytes(response.into_body(), usize::MAX).await.unwrap(), std::fs::read(&path).unwrap());
        }
    }

    #[tokio::test]
    async fn the_root_leads_to_the_page() {
        assert_eq!(fetch("/").await.headers()[header::LOCATION], "/console");
        assert_eq!(fetch("/console").await.headers()[header::CONTENT_TYPE], "text/html; charset=utf-8");
    }
}
