package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestAKeyTemplateBelongsToOneMappingButOthersMayOverlapIt(t *testing.T) {
	const entry = "  - {name: %s, collection: shop.products, redis: {key: %q}}\n"
	beside := func(key string) string { return fmt.Sprintf(head+entry+entry, "a", "product:{{_id}}", "b", key) }
	load(t, beside("product:slug:{{slug}}"), nil)
	if message := refusal(t, beside("product:{{ _id }}"), nil).Error(); !strings.Contains(message, "same key") {
		t.Errorf("got %s", message)
	}
}
