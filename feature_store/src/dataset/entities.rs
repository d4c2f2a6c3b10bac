//! Writing users, items and the schema.

use super::transaction::{Naming, Transaction};
use crate::declared::{Declared, FormerZone};
use crate::records::{Edit, EntityRecord};
use crate::storage::{AttributeEdit, Change};
use crate::{Entities, Error, Index, Result, Side, Time, limits};

impl Transaction<'_> {
    /// Returns how many entities changed. An edit that changes nothing is not stored, so nightly exports stay cheap.
    pub(super) fn edit_entities(&mut self, side: Side, edit: Edit, entities: Vec<EntityRecord>) -> Result<usize> {
        let mut edits = Vec::new();
        for (n, mut entity) in entities.into_iter().enumerate() {
            limits::check_id("id", &entity.id)
                .and_then(|()| {
                    self.declared.admit(side.into(), &mut entity.attributes).map_err(|e| e.within("attributes"))
                })
                .map_err(|error| error.within(format_args!("{side}s[{n}]")))?;
            let located = match side {
                Side::User => locate(&mut self.users, &self.base.users, edit, &entity, self.now),
                Side::Item => locate(&mut self.items, &self.base.items, edit, &entity, self.now),
            };
            let Some((index, holds)) = located else { continue };
            if holds && !self.edited.contains(&(side, index)) {
                continue;
            }
            self.edited.insert((side, index));
            let (time, arrived, values) = (entity.time, self.now, entity.attributes);
            edits.push(AttributeEdit { side, entity: index, edit, time, arrived, values });
        }
        if !edits.is_empty() {
            self.store.add_attribute_edits(&edits)?;
            self.log(Change::Attributes)?;
        }
        Ok(edits.len())
    }

    /// Refuses a change of kind that a stored value would not survive.
    pub(super) fn declare(&mut self, change: impl FnOnce(&mut Declared) -> Result<()>) -> Result<()> {
        let zone = self.declared.time_zone.clone();
        change(&mut self.declared)?;
        if zone != self.declared.time_zone {
            let (events_end, former) = (self.store.position()?.next_event, &mut self.declared.former_zones);
            if events_end > former.last().map_or_default(|last| last.events_end) {
                former.retain(|former| former.zone != zone);
                former.push(FormerZone { zone, events_end });
            }
        }
        for (&scope, fields) in &self.declared.fields {
            for (name, field) in fields.iter().filter(|(name, f)| self.base.declared.kind(scope, name) != Some(f.kind))
            {
                for value in self.base.columns(scope).get(name).all_values() {
                    if field.kind.coerce(value.clone(), self.declared.zone()).is_err() {
                        let (kind, value) = (field.kind, value.to_string());
                        return Err(Error::Precondition(format!(
                            "{scope}.{name} cannot be a {kind}: it holds {value:?}"
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}

/// The entity's index, and whether it was already as the edit would leave it. `None` for deleting an unknown id.
fn locate<I: Index>(
    naming: &mut Naming<I>,
    base: &Entities<I>,
    edit: Edit,
    entity: &EntityRecord,
    now: Time,
) -> Option<(usize, bool)> {
    let index = if edit == Edit::Delete { naming.find(&entity.id)? } else { naming.intern(&entity.id) };
    Some((index.get(), base.holds(index, edit, &entity.attributes, entity.time, now)))
}
