//! Heat maps of segments, as SVG.

use itertools::Itertools;
use kindred_feature_store::ItemIx;
use kindred_models::segments::{Member, Segmentation};
use maud::{Markup, html};

/// The most members that are drawn, evenly spread over each segment.
const MEMBERS: usize = 300;
const MARGIN: f32 = 16.0;
const LONGEST_LABEL: usize = 44;

/// From white at 0 to dark blue at 1.
fn shade(value: f32) -> String {
    let mix = |light: f32, dark: f32| (light + (dark - light) * value.clamp(0.0, 1.0)) as u8;
    format!("#{:02x}{:02x}{:02x}", mix(247.0, 8.0), mix(251.0, 64.0), mix(255.0, 129.0))
}

/// Keeps the end too, which may be an id.
pub(super) fn shortened(label: &str, longest: usize) -> String {
    let clean = label.chars().filter(|letter| !letter.is_control()).collect_vec();
    if clean.len() <= longest {
        return clean.into_iter().collect();
    }
    clean[..longest - 12].iter().chain(&['…']).chain(&clean[clean.len() - 11..]).collect()
}

struct HeatMap<'a> {
    title: &'a str,
    columns: Vec<String>,
    /// Each has a label or, if it belongs with the row above, none.
    rows: Vec<(Option<String>, &'a [f32])>,
    cell: (f32, f32),
}

impl HeatMap<'_> {
    fn draw(&self) -> Markup {
        let room = |labels: &mut dyn Iterator<Item = &String>| {
            6.8 * labels.map(|label| label.chars().count()).max().unwrap_or(0) as f32
        };
        let slant = 0.72 * room(&mut self.columns.iter());
        let (left, top) = (MARGIN + 8.0 + room(&mut self.rows.iter().flat_map(|(label, _)| label)), 56.0 + slant);
        let ((wide, high), x) = (self.cell, |column: usize| left + self.cell.0 * column as f32);
        let (right, bottom) = (x(self.columns.len()), top + high * self.rows.len() as f32);
        let (width, height) = ((right + slant).max(560.0) + MARGIN, bottom + 52.0);
        html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (width) " " (height) } width=(width) height=(height)
                font-family="sans-serif" font-size="11" {
                title { (self.title) }
                rect width="100%" height="100%" fill="white" {}
                text x=(MARGIN) y="26" font-size="15" font-weight="bold" { (self.title) }
                @for (n, name) in self.columns.iter().enumerate() {
                    text transform={ "translate(" (x(n) + wide / 2.0) "," (top - 5.0) ") rotate(-45)" } { (name) }
                }
                @for (row, (label, values)) in self.rows.iter().enumerate() {
                    @let y = top + high * row as f32;
                    @for (n, value) in values.iter().enumerate() {
                        rect x=(x(n)) y=(y) width=(wide) height=(high) fill=(shade(*value)) shape-rendering="crispEdges" {}
                    }
                    @if let Some(label) = label {
                        line x1=(left) x2=(right) y1=(y) y2=(y) stroke="#999" stroke-width="0.5" {}
                        text x=(left - 6.0) y=(y + 10.0f32.max(high / 2.0 + 4.0)) text-anchor="end" { (label) }
                    }
                }
                @for step in 0..=10u8 {
                    rect x=(left + 14.0 + 14.0 * f32::from(step)) y=(bottom + 20.0) width="14" height="12" fill=(shade(f32::from(step) / 10.0)) {}
                }
                text x=(left) y=(bottom + 30.0) { "0" }
                text x=(left + 174.0) y=(bottom + 30.0) { "1" }
            }
        }
    }
}

/// Members by their scores, in order of segment and then of how purely they belong to it.
pub fn member_map(found: &Segmentation) -> String {
    let purity = |member: &Member| member.scores.iter().copied().fold(0.0, f32::max);
    let groups = found.members.iter().into_group_map_by(|member| member.segment);
    let mut rows = Vec::new();
    for (segment, mut members) in groups.into_iter().sorted_by_key(|(segment, _)| segment.unwrap_or(usize::MAX)) {
        members.sort_by(|a, b| purity(b).total_cmp(&purity(a)));
        let mut label = Some(format!("{} ({})", segment.map_or("none", |n| &found.segments[n].name), members.len()));
        // Even a small segment gets the height of its label.
        let drawn = (members.len() * MEMBERS / found.members.len()).max(7);
        rows.extend((0..drawn).map(|n| (label.take(), &*members[n * members.len() / drawn].scores)));
    }
    let title = format!("A sample of the {} {}s, by their scores", found.members.len(), found.side);
    HeatMap { title: &title, columns: found.columns.clone(), rows, cell: (36.0, 2.0) }.draw().into_string()
}

pub fn item_map(found: &Segmentation, label: impl Fn(ItemIx) -> String) -> String {
    let columns = found.telling_items().into_iter().map(|item| shortened(label(item).trim(), LONGEST_LABEL)).collect();
    let rows = found
        .segments
        .iter()
        .map(|segment| (Some(format!("{} ({})", segment.name, segment.size)), &*segment.item_shares));
    HeatMap { title: "How each telling item's weight is shared out", columns, rows: rows.collect(), cell: (20.0, 26.0) }
        .draw()
        .into_string()
}
