package override

import (
	"maps"
	"slices"
	"time"
)

// Log is the last word on each target, in the form that is saved and shared. It is immutable. Two logs merge to the same result
// in either order, so replicas need no lock, and one that was cut off from the store loses nothing.
type Log struct {
	// Records are sorted by target.
	Records []Record `json:"records"`
	// Horizon is the newest stamp of any record that has been dropped. An older record that the log lacks has ended.
	Horizon time.Time `json:"horizon,omitzero"`
}

// Record is an override, or the fact that it was undone.
type Record struct {
	Override
	Undone bool `json:"undone,omitempty"`
	// Stamp orders the records of one target.
	Stamp time.Time `json:"stamp"`
}

func (r Record) isActive(now time.Time) bool {
	return !r.Undone && (r.Until.IsZero() || r.Until.After(now))
}

// Active returns the overrides that are in force, in the order of [State.Active].
func (l Log) Active(now time.Time) (active []Override) {
	for _, r := range l.Records {
		if r.isActive(now) && r.IsValid() {
			active = append(active, r.Override)
		}
	}
	return active
}

// With returns the log with a record in place of any for its target. The record is stamped later than that one, and than the
// horizon, whatever the clocks of the replicas say.
func (l Log) With(r Record, now time.Time) Log {
	latest, records := l.Horizon, l.byTarget()
	if earlier := records[r.Target].Stamp; earlier.After(latest) {
		latest = earlier
	}
	r.Stamp = now.UTC()
	if !r.Stamp.After(latest) {
		r.Stamp = latest.Add(time.Nanosecond)
	}
	records[r.Target] = r
	return logOf(records, l.Horizon)
}

// Merge returns the later record of each target in two logs.
func (l Log) Merge(other Log) Log {
	own, others, merged := l.byTarget(), other.byTarget(), map[Target]Record{}
	keepLater := func(records, rivals map[Target]Record, rivalsHorizon time.Time) {
		for target, r := range records {
			rival, contested := rivals[target]
			if contested && !rival.isLaterThan(r) || !contested && r.Stamp.After(rivalsHorizon) {
				merged[target] = r
			}
		}
	}
	keepLater(own, others, other.Horizon)
	keepLater(others, own, l.Horizon)
	if other.Horizon.After(l.Horizon) {
		return logOf(merged, other.Horizon)
	}
	return logOf(merged, l.Horizon)
}

func (r Record) isLaterThan(other Record) bool {
	return r.Stamp.After(other.Stamp) || r.Stamp.Equal(other.Stamp) && r.Undone && !other.Undone
}

// WithoutOldestEnded drops the oldest record that is no longer in force. It reports whether there was one.
func (l Log) WithoutOldestEnded(now time.Time) (Log, bool) {
	ended := slices.DeleteFunc(slices.Clone(l.Records), func(r Record) bool { return r.isActive(now) })
	if len(ended) == 0 {
		return l, false
	}
	oldest, records := slices.MinFunc(ended, func(a, b Record) int { return a.Stamp.Compare(b.Stamp) }), l.byTarget()
	delete(records, oldest.Target)
	if oldest.Stamp.After(l.Horizon) {
		return logOf(records, oldest.Stamp), true
	}
	return logOf(records, l.Horizon), true
}

// Equal reports whether two logs say the same.
func (l Log) Equal(other Log) bool {
	return slices.Equal(l.Records, other.Records) && l.Horizon.Equal(other.Horizon)
}

func (l Log) byTarget() map[Target]Record {
	records := make(map[Target]Record, len(l.Records))
	for _, r := range l.Records {
		r.Since, r.Until, r.Stamp = r.Since.UTC(), r.Until.UTC(), r.Stamp.UTC()
		records[r.Target] = r
	}
	return records
}

func logOf(records map[Target]Record, horizon time.Time) Log {
	return Log{slices.SortedFunc(maps.Values(records), func(a, b Record) int { return a.compare(b.Target) }), horizon}
}
