//! Pages and pictures that stand alone, with nothing to fetch. Users' text is escaped by the templates.

mod blind;
mod evaluation;
mod heat_maps;
pub mod tables;

pub use blind::blind_sheet;
pub use evaluation::evaluation_page;
pub use heat_maps::{item_map, member_map};
use maud::{DOCTYPE, Markup, PreEscaped, html};

fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

/// About four significant digits, and whole numbers whole.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    format!("{value:.*}", decimals as usize)
}
