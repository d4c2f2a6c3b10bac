//! The events that echo the id of the request that they answer.

use super::shared_vec::SharedVec;
use super::{Event, Snapshot};
use crate::declared::Scope;
use crate::records::REQUEST_ID;
use crate::{EventIx, Time, Token};

#[derive(Clone, Default)]
pub(crate) struct Echoes {
    events: SharedVec<EventIx>,
    /// The index up to which the history has been searched.
    searched: usize,
}

impl Snapshot {
    /// Gives the token of the request id that an event echoes.
    pub fn request_reader(&self) -> impl Fn(&Event) -> Option<Token> + '_ {
        let column = self.contexts.get(self.declared.spelling(Scope::Event, REQUEST_ID).unwrap_or(REQUEST_ID));
        move |event| Some(column.at(event.row(Scope::Event), Time::MAX).words().first()?.token())
    }

    /// Each with its request, in order of arrival.
    pub fn echoes(&self) -> impl Iterator<Item = (Token, &Event)> {
        let (events, request_of) = (self.echoes.events.iter(), self.request_reader());
        events.filter_map(|&index| self.history.get(index)).filter_map(move |event| Some((request_of(event)?, event)))
    }

    /// Searches the events that have arrived since the last call.
    pub(crate) fn find_echoes(&mut self) {
        let (Echoes { mut events, searched }, end) = (std::mem::take(&mut self.echoes), self.history.end());
        if self.declared.spelling(Scope::Event, REQUEST_ID).is_some() {
            let (arrived, request_of) = (self.history.range(searched..end), self.request_reader());
            events.extend(arrived.filter_map(|(index, event)| request_of(event).and(Some(index))));
        }
        self.echoes = Echoes { events, searched: end };
    }
}
