package traefikfile

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	syntax "text/template/parse"

	"github.com/muster/muster/internal/files/filesize"
)

// A template's work is counted in bytes of the values that it handles, and not in time, so that all replicas judge it alike.
const (
	maxWork = 256 << 20
	// stepCost is for a call, a write or a turn of a loop, and itemCost for each value within another.
	stepCost, itemCost = 512, 16
	// maxDepth stops at a dictionary that holds itself, which would overflow the stack if it were printed.
	maxDepth = 100
)

var (
	errTooLong   = fmt.Errorf("its template gives more than the limit of %s", filesize.Document)
	errTooCostly = errors.New("its template does too much work; look for a loop or a count that is far too large")
)

// budget takes a template's output, and stops one that runs away.
type budget struct {
	text  strings.Builder
	spent float64
}

func (b *budget) Write(data []byte) (int, error) {
	b.spent += stepCost
	switch {
	case b.spent > maxWork:
		return 0, errTooCostly
	case b.text.Len()+len(data) > int(filesize.Document):
		return 0, errTooLong
	}
	return b.text.Write(data)
}

// meterLists starts a list of actions, and each within it, with an empty text. A loop that prints nothing then still writes.
func meterLists(list *syntax.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch syntax.BranchNode
		switch n := node.(type) {
		case *syntax.IfNode:
			branch = n.BranchNode
		case *syntax.RangeNode:
			branch = n.BranchNode
		case *syntax.WithNode:
			branch = n.BranchNode
		}
		meterLists(branch.List)
		meterLists(branch.ElseList)
	}
	list.Nodes = slices.Insert(list.Nodes, 0, syntax.Node(&syntax.TextNode{NodeType: syntax.NodeText}))
}

// metered returns a function that does what a template's does, and pays for its arguments and its results.
func (b *budget) metered(name string, function any) any {
	inner := reflect.ValueOf(function)
	call := inner.Call
	if inner.Type().IsVariadic() {
		call = inner.CallSlice
	}
	pay := func(cost float64) {
		b.spent += cost
		if b.spent > maxWork {
			panic(errTooCostly) // Package template makes it the call's error.
		}
	}
	return reflect.MakeFunc(inner.Type(), func(arguments []reflect.Value) []reflect.Value {
		pay(stepCost + costOf(name, arguments))
		results := call(arguments)
		pay(sizeOf(results[0], 0))
		return results
	}).Interface()
}

// costOf estimates a call before it is made. Most functions cost as much as their arguments, and a few their product.
func costOf(name string, arguments []reflect.Value) float64 {
	var sum, count, largest, second float64
	for _, argument := range arguments {
		size := sizeOf(argument, 0)
		sum, count, largest, second = sum+size, max(count, countIn(argument)), max(largest, size), max(second, min(largest, size))
	}
	switch name = strings.ToLower(strings.TrimPrefix(name, "must")); {
	case slices.Contains([]string{"until", "untilstep", "seq"}, name):
		return sum + count*itemCost
	case name == "repeat":
		return sum + count*float64(arguments[1].Len())
	case name == "indent" || name == "nindent":
		return sum + count*float64(strings.Count(arguments[1].String(), "\n")+1)
	case name == "uniq":
		return sum * sum / itemCost
	case name == "replace" || name == "join" || name == "without" || strings.HasPrefix(name, "regex"):
		return sum + largest*second/itemCost
	}
	return sum
}

// countIn returns the magnitude of an argument that is a whole number, or the greatest in a list of them.
func countIn(value reflect.Value) (count float64) {
	if value.CanInt() {
		return math.Abs(float64(value.Int()))
	}
	numbers, _ := value.Interface().([]int)
	for _, number := range numbers {
		count = max(count, math.Abs(float64(number)))
	}
	return count
}

// sizeOf returns about how many bytes a value has. It stops counting past [maxWork].
func sizeOf(value reflect.Value, depth int) float64 {
	if depth > maxDepth {
		return math.Inf(1)
	}
	size := float64(itemCost)
	switch value.Kind() {
	case reflect.String:
		size += float64(value.Len())
	case reflect.Interface:
		size = sizeOf(value.Elem(), depth)
	case reflect.Slice, reflect.Map:
		for _, item := range value.Seq2() {
			size += sizeOf(item, depth+1)
			if size > maxWork {
				break
			}
		}
	default:
	}
	return size
}
