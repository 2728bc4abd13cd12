package memo

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

func same(a, b int) bool { return a == b }

// pick reads one key to learn which other to read, so its dependencies move with the data.
func pick(key int, value func(int) int) int { return value(value(key)) % 3 }

func total(key int, members func(int) []int, picked func(int) int) int {
	sum := picked(key)
	for _, member := range members(key) {
		sum += picked(member)
	}
	return sum
}

// machine runs the same two functions through a graph and over plain maps.
type machine struct {
	graph         Graph
	values        *Input[int, int]
	groups        *Set[int, int]
	picks, totals *Func[int, int]
	runs          map[int]int

	plainValues map[int]int
	plainGroups map[[2]int]bool
	// told is what each watcher last heard.
	told map[int]int
}

func newMachine() *machine {
	m := &machine{runs: map[int]int{}, plainValues: map[int]int{}, plainGroups: map[[2]int]bool{}, told: map[int]int{}}
	m.values, m.groups = NewInput[int, int](&m.graph), NewSet[int, int](&m.graph)
	m.picks = NewFunc(&m.graph, func(key int) int { return pick(key, m.values.Get) }, same)
	m.totals = NewFunc(&m.graph, func(key int) int {
		m.runs[key]++
		return total(key, m.groups.Members, m.picks.Get)
	}, same)
	return m
}

func (m *machine) plainTotal(key int) int {
	return total(key, func(key int) (members []int) {
		for pair, belongs := range m.plainGroups {
			if belongs && pair[0] == key {
				members = append(members, pair[1])
			}
		}
		return members
	}, func(key int) int { return pick(key, func(key int) int { return m.plainValues[key] }) })
}

func (m *machine) edit(t *rapid.T, keys *rapid.Generator[int]) {
	key, other := keys.Draw(t, "key"), keys.Draw(t, "other")
	switch edit := rapid.SampledFrom([]string{"set", "delete", "join", "leave"}).Draw(t, "edit"); edit {
	case "set":
		m.values.Set(key, other)
		m.plainValues[key] = other
	case "delete":
		m.values.Delete(key)
		delete(m.plainValues, key)
	default:
		m.groups.Put(key, other, edit == "join")
		m.plainGroups[[2]int{key, other}] = edit == "join"
	}
}

func TestAGraphAgreesWithPlainFunctionsAndKeepsNothingUnwatched(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m, keys := newMachine(), rapid.IntRange(0, 4)
		t.Repeat(map[string]func(*rapid.T){
			"edit": func(t *rapid.T) {
				for range rapid.IntRange(1, 4).Draw(t, "edits") {
					m.edit(t, keys)
				}
				clear(m.runs)
				m.graph.Settle()
				for key, runs := range m.runs {
					if _, watched := m.told[key]; !watched || runs > 1 {
						t.Fatalf("total %d ran %d times; watched: %t", key, runs, watched)
					}
				}
			},
			"watch": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				m.told[key] = m.totals.Watch(key, func(value int) {
					if value == m.told[key] {
						t.Fatalf("the watcher of %d was told %d twice", key, value)
					}
					m.told[key] = value
				})
			},
			"unwatch": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				m.totals.Unwatch(key)
				delete(m.told, key)
			},
			"get": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				if got, want := m.totals.Get(key), m.plainTotal(key); got != want {
					t.Fatalf("total %d is %d, want %d", key, got, want)
				}
			},
			"": func(t *rapid.T) {
				for key, got := range m.told {
					if want := m.plainTotal(key); got != want {
						t.Fatalf("the watcher of %d has %d, want %d", key, got, want)
					}
				}
			},
		})
		for key := range m.told {
			m.totals.Unwatch(key)
		}
		if kept := []int{m.totals.Len(), m.picks.Len(), len(m.values.read), len(m.groups.input.read)}; slices.Max(kept) > 0 {
			t.Fatalf("totals, picks, values and groups still keep %v nodes", kept)
		}
	})
}

func TestAChangeStopsAtAnEqualResult(t *testing.T) {
	m := newMachine()
	m.values.Set(1, 2)
	m.groups.Put(1, 4, true)
	var told []int
	m.totals.Watch(1, func(value int) { told = append(told, value) })

	m.values.Set(2, 3) // pick(1) is 3 % 3, as it was before.
	m.values.Set(3, 1) // Nothing reads it.
	m.groups.Put(1, 4, true)
	m.graph.Settle()
	m.values.Set(2, 1)
	m.graph.Settle()
	if !maps.Equal(m.runs, map[int]int{1: 2}) || !slices.Equal(told, []int{1}) {
		t.Errorf("runs are %v and the watcher was told %v; want two runs, and 1", m.runs, told)
	}
}

func TestReadingALaterTablePanics(t *testing.T) {
	var graph Graph
	var later *Input[int, int]
	earlier := NewFunc(&graph, func(key int) int { return later.Get(key) }, same)
	later = NewInput[int, int](&graph)
	defer func() {
		if got := recover(); got != "memo: table 0 reads table 1, which was not declared before it" {
			t.Errorf("recovered %v", got)
		}
	}()
	earlier.Get(0)
}
