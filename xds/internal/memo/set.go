package memo

import "slices"

// fewMembers is the most members that a key has before they get an index. Most keys have one, for which a map would
// take ten times the room.
const fewMembers = 16

// Set is an input with any number of members under each key.
type Set[K, M comparable] struct {
	input *Input[K, []M]
	// places indexes the keys that have had more than a few members.
	places map[K]map[M]int
}

// NewSet declares a set.
func NewSet[K, M comparable](g *Graph) *Set[K, M] {
	return &Set[K, M]{NewInput[K, []M](g), map[K]map[M]int{}}
}

// Members returns a key's members, in no particular order.
func (s *Set[K, M]) Members(key K) []M { return slices.Clone(s.input.Get(key)) }

// Put makes member belong to key, or not. If that is how it already stands, no reader runs again.
func (s *Set[K, M]) Put(key K, member M, belongs bool) {
	members, places := s.input.values[key], s.places[key]
	place, belonged := places[member]
	if places == nil {
		place = slices.Index(members, member)
		belonged = place >= 0
	}
	switch last := len(members) - 1; {
	case belonged == belongs:
	case belongs:
		s.input.Set(key, append(members, member))
		s.index(key)
	case last == 0:
		s.input.Delete(key)
		delete(s.places, key)
	default:
		members[place] = members[last]
		if places != nil {
			places[members[place]] = place
			delete(places, member)
		}
		s.input.Set(key, slices.Delete(members, last, last+1))
	}
}

// index records the positions of a key's newest members, once it has more than a few.
func (s *Set[K, M]) index(key K) {
	members, places := s.input.values[key], s.places[key]
	if places == nil && len(members) <= fewMembers {
		return
	}
	if places == nil {
		places = map[M]int{}
		s.places[key] = places
	}
	for i := len(places); i < len(members); i++ {
		places[members[i]] = i
	}
}
