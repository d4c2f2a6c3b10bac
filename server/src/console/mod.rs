//! The web console: static files that call the services as JSON. It builds its pages from nodes, never from HTML text.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Nothing is loaded from elsewhere, no inline script runs, and no other page may frame it.
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

macro_rules! scripts {
    ($($name:literal),*) => {
        [$((concat!("/console/", $name, ".js"), "text/javascript", include_str!(concat!($name, ".js")))),*]
    };
}

pub fn routes() -> Router {
    let page = [
        ("/", "text/html; charset=utf-8", include_str!("index.html")),
        ("/console/style.css", "text/css", include_str!("style.css")),
    ];
    let scripts = scripts!(
        "api",
        "app",
        "charts",
        "data",
        "experiments",
        "jobs",
        "models",
        "playground",
        "prices",
        "segments",
        "ui"
    );
    page.into_iter().chain(scripts).fold(Router::new(), |routes, (path, kind, body)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(move || std::future::ready((headers.clone(), body))))
    })
}
