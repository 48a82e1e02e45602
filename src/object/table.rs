//! The references that an app holds, and the scopes that release them.

use super::heap::Ref;
use crate::base::{Error, Result};
use crate::{ensure, error};

const INDEX_BITS: u32 = 24;
/// With the index, this fills the 53 bits that a JavaScript number holds exactly.
const LAST_GENERATION: u32 = (1 << (53 - INDEX_BITS)) - 1;

/// Names one reference in a [`Table`]. No ticket is issued twice, so a stale one can never reach another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

impl Ticket {
    fn index(self) -> usize {
        (self.0 & ((1 << INDEX_BITS) - 1)) as usize
    }

    fn generation(self) -> u64 {
        self.0 >> INDEX_BITS
    }
}

/// Where a scope lists a slot.
#[derive(Clone, Copy)]
struct ScopeSlot {
    scope: usize,
    position: usize,
}

struct Slot {
    generation: u32,
    object: Option<Ref>,
    place: Option<ScopeSlot>,
}

struct Scope {
    slots: Vec<usize>,
    /// Opened around a function of the app's, which may not close it.
    guarded: bool,
}

/// Methods return the references that they release, so that objects die after the table's borrow has ended. Those
/// on the path of a shape cache hit are inlined by hand, since the crate is optimised for size.
#[derive(Default)]
pub struct Table {
    slots: Vec<Slot>,
    vacant: Vec<usize>,
    scopes: Vec<Scope>,
}

impl Table {
    /// Keeps a reference until its ticket is released or the current scope ends.
    #[inline(always)]
    pub fn insert(&mut self, object: Ref) -> Result<Ticket> {
        let scope = self.current_scope()?;
        let index = match self.vacant.pop() {
            Some(index) => index,
            None => self.grow()?,
        };
        self.slots[index].object = Some(object);
        self.list(index, scope);
        Ok(Ticket(u64::from(self.slots[index].generation) << INDEX_BITS | index as u64))
    }

    pub fn get(&self, ticket: Ticket) -> Result<&Ref> {
        self.lookup(ticket).ok_or_else(stale)
    }

    #[inline(always)]
    pub fn lookup(&self, ticket: Ticket) -> Option<&Ref> {
        let slot = self.slots.get(ticket.index())?;
        slot.object.as_ref().filter(|_| u64::from(slot.generation) == ticket.generation())
    }

    /// Does nothing to a stale ticket.
    #[inline(always)]
    pub fn release(&mut self, ticket: Ticket) -> Option<Ref> {
        self.lookup(ticket)?;
        self.unlist(ticket.index());
        self.vacate(ticket.index())
    }

    /// How many scopes are open.
    pub fn depth(&self) -> usize {
        self.scopes.len()
    }

    #[inline(always)]
    pub fn current_scope(&self) -> Result<usize> {
        self.scopes.len().checked_sub(1).ok_or_else(|| {
            error!(NoScope, "expected an open scope, found none: call beginScope or use withNewScope first")
        })
    }

    pub fn begin_scope(&mut self, guarded: bool) {
        self.scopes.push(Scope { slots: Vec::new(), guarded });
    }

    pub fn end_scope(&mut self) -> Result<Vec<Ref>> {
        let open = self.scopes.last().is_some_and(|scope| !scope.guarded);
        ensure!(open, NoScope, "endScope: expected a scope opened by beginScope, found none to end here");
        Ok(self.unwind(self.depth() - 1))
    }

    /// Ends scopes, innermost first, until `depth` are left.
    pub fn unwind(&mut self, depth: usize) -> Vec<Ref> {
        let ended = self.scopes.split_off(depth.min(self.depth()));
        ended.into_iter().rev().flat_map(|scope| scope.slots).filter_map(|index| self.vacate(index)).collect()
    }

    pub fn attach(&mut self, ticket: Ticket) -> Result<()> {
        let scope = self.current_scope()?;
        match self.scope_of(ticket)? {
            None => self.list(ticket.index(), scope),
            Some(owner) => ensure!(
                owner == scope,
                InvalidArgument,
                "attachToCurrentScope: expected a detached object, found one that belongs to an outer scope"
            ),
        }
        Ok(())
    }

    pub fn detach(&mut self, ticket: Ticket) -> Result<()> {
        self.expect_in_current_scope(ticket, "detachFromCurrentScope")?;
        self.unlist(ticket.index());
        Ok(())
    }

    pub fn move_to_parent(&mut self, ticket: Ticket) -> Result<()> {
        let scope = self.expect_in_current_scope(ticket, "moveToParentScope")?;
        ensure!(scope > 0, NoScope, "moveToParentScope: expected a scope around the current one, found none");
        self.unlist(ticket.index());
        self.list(ticket.index(), scope - 1);
        Ok(())
    }

    fn expect_in_current_scope(&self, ticket: Ticket, call: &str) -> Result<usize> {
        let owner = self.scope_of(ticket)?;
        let scope = self.current_scope()?;
        let found = if owner.is_some() { "one of an outer scope" } else { "a detached one" };
        ensure!(
            owner == Some(scope),
            InvalidArgument,
            "{call}: expected an object of the current scope, found {found}"
        );
        Ok(scope)
    }

    fn scope_of(&self, ticket: Ticket) -> Result<Option<usize>> {
        self.get(ticket)?;
        Ok(self.slots[ticket.index()].place.map(|place| place.scope))
    }

    fn grow(&mut self) -> Result<usize> {
        let index = self.slots.len();
        let room = index < 1 << INDEX_BITS && self.slots.try_reserve(1).is_ok();
        ensure!(room, OutOfMemory, "no room for another object: {index} are held and not disposed");
        self.slots.push(Slot { generation: 1, object: None, place: None });
        Ok(index)
    }

    #[inline(always)]
    fn vacate(&mut self, index: usize) -> Option<Ref> {
        let slot = &mut self.slots[index];
        slot.place = None;
        // A slot whose generations are used up is never filled again.
        if slot.generation < LAST_GENERATION {
            slot.generation += 1;
            self.vacant.push(index);
        }
        slot.object.take()
    }

    #[inline(always)]
    fn list(&mut self, index: usize, scope: usize) {
        let listed = &mut self.scopes[scope].slots;
        self.slots[index].place = Some(ScopeSlot { scope, position: listed.len() });
        listed.push(index);
    }

    /// Closes the gap, so that a long-lived scope does not grow with what was disposed in it.
    #[inline(always)]
    fn unlist(&mut self, index: usize) {
        let Some(place) = self.slots[index].place.take() else { return };
        let listed = &mut self.scopes[place.scope].slots;
        listed.swap_remove(place.position);
        if let Some(&moved) = listed.get(place.position) {
            self.slots[moved].place = Some(place);
        }
    }
}

#[cold]
fn stale() -> Error {
    error!(Disposed, "the object has already been disposed, by its own dispose() or by the end of its scope")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Code;
    use crate::object::{Heap, Shape};

    #[inline(always)]
    fn insert(table: &mut Table, heap: &Heap) -> Ticket {
        table.insert(heap.alloc(Shape::default()).erase()).unwrap()
    }

    #[test]
    fn a_stale_ticket_does_not_reach_the_next_tenant() {
        let (mut table, heap) = (Table::default(), Heap::default());
        table.begin_scope(false);
        let first = insert(&mut table, &heap);
        table.release(first);
        let second = insert(&mut table, &heap);
        assert_eq!(first.index(), second.index());
        assert_eq!(table.get(first).err().unwrap().code, Code::Disposed);
        assert!(table.release(first).is_none());
        assert!(table.get(second).is_ok());
    }

    #[test]
    fn a_slot_retires_before_its_tickets_repeat() {
        let (mut table, heap) = (Table::default(), Heap::default());
        table.begin_scope(false);
        let first = insert(&mut table, &heap);
        table.release(first);
        table.slots[0].generation = LAST_GENERATION;
        let last = insert(&mut table, &heap);
        assert!(last.0 < 1 << 53);
        table.release(last);
        assert_eq!(insert(&mut table, &heap).index(), 1);
        assert!(table.lookup(last).is_none());
    }

    #[test]
    fn a_scope_does_not_grow_with_what_was_released() {
        let (mut table, heap) = (Table::default(), Heap::default());
        table.begin_scope(false);
        let mut held = insert(&mut table, &heap);
        for _ in 0..1000 {
            let next = insert(&mut table, &heap);
            table.release(std::mem::replace(&mut held, next));
        }
        assert_eq!((table.slots.len(), table.scopes[0].slots.len()), (2, 1));
        table.end_scope().unwrap();
        assert_eq!(heap.live_objects(), 0);
    }
}
