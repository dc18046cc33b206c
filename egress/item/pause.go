package item

import "slices"

// PausedRule is listed among the rules of an item that is held only for a pause.
const PausedRule = "paused"

// HoldForPause holds a queued item for as long as its agent is paused.
func (it *Item) HoldForPause() error {
	if err := it.requireState("paused", Queued); err != nil {
		return err
	}
	it.State, it.HeldForPause, it.Rules = Held, true, append(it.Rules, PausedRule)
	return nil
}

// RequeueAfterPause reverses HoldForPause.
func (it *Item) RequeueAfterPause() {
	it.State, it.HeldForPause, it.Rules = Queued, false, slices.DeleteFunc(it.Rules, func(rule string) bool { return rule == PausedRule })
}
