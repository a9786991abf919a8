image: busybox:1
greeting: Hello
migration: echo "migrated to schema $SCHEMA"
schema: 1
