package lists

import (
	"slices"
	"strings"
	"testing"
)

// JSON and reflect.DeepEqual tell nil from empty.
func TestOnlyMapReturnsAnEmptyList(t *testing.T) {
	none := []string{}
	if Map[string](nil, strings.ToUpper) == nil {
		t.Error("Map returned nil")
	}
	if got := Filter([]string{"a"}, func(string) bool { return false }); got != nil {
		t.Errorf("Filter returned %#v", got)
	}
	if flat, set := FlatMap(none, strings.Fields), SortedSet(none); flat != nil || set != nil {
		t.Errorf("FlatMap returned %#v, and SortedSet %#v", flat, set)
	}
}

func TestSortedSetLeavesItsInputAlone(t *testing.T) {
	given := []int{2, 1, 2}
	if got := SortedSet(given); !slices.Equal(got, []int{1, 2}) || !slices.Equal(given, []int{2, 1, 2}) {
		t.Errorf("got %v, and the input is now %v", got, given)
	}
}
