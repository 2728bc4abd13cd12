package catalog

import "testing"

func TestServiceNameReadsBack(t *testing.T) {
	for text, name := range map[string]ServiceName{
		"api":         {Namespace: DefaultNamespace, Name: "api"},
		"shop/cart":   {Namespace: "shop", Name: "cart"},
		"default/a/b": {Namespace: DefaultNamespace, Name: "a/b"},
	} {
		if name.String() != text || ParseServiceName(text, "") != name {
			t.Errorf("%#v is written %q, and %q reads as %#v", name, name, text, ParseServiceName(text, ""))
		}
	}
}
