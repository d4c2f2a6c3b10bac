//! Two models' lists side by side, in an order that differs by query, with their names held back until the end.

use kindred_feature_store::Token;
use kindred_models::evaluation::Sample;
use maud::{PreEscaped, html};

pub fn blind_sheet(samples: &[Sample], names: [&str; 2], seed: u64) -> String {
    let left = |n: usize| (Token(seed).with(Token(n as u64)).0 >> 63) as usize;
    let body = html! {
        p.quiet { "For each request, choose the list that you would rather be shown. Which model made which is hidden until you finish." }
        form data-first=(names[0]) data-second=(names[1]) {
            @for (n, sample) in samples.iter().enumerate() {
                fieldset {
                    legend { "Request " (n + 1) }
                    @if !sample.context.is_empty() { p { (sample.context) } }
                    @if !sample.history.is_empty() { p.quiet { "Lately: " (sample.history.join("; ")) } }
                    div.grid {
                        @for (side, model) in [("Left", left(n)), ("Right", 1 - left(n))] {
                            div { h3 { (side) } ol { @for item in &sample.lists[model] { li { (item) } } } }
                        }
                    }
                    @for (text, vote) in [("Left is better", left(n)), ("Right is better", 1 - left(n)), ("Neither", 2)] {
                        label { input type="radio" name=(n) value=(vote); " " (text) }
                    }
                }
            }
            button { "Finish, and show which was which" }
            p { output {} }
        }
        script { (PreEscaped(include_str!("blind.js"))) }
    };
    super::page("Which list is better?", body)
}
