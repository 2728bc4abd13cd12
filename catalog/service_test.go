package catalog

import "testing"

func TestServiceNameReadsBack(t *testing.T) {
	for text, name := range map[string]ServiceName{
		"api":         {DefaultNamespace, "api"},
		"shop/cart":   {"shop", "cart"},
		"default/a/b": {DefaultNamespace, "a/b"},
	} {
		if name.String() != text || ParseServiceName(text, "") != name {
			t.Errorf("%#v is written %q, and %q reads as %#v", name, name, text, ParseServiceName(text, ""))
		}
	}
}
