apiVersion: v2
name: notes
description: A web page, a migration before it, and a check after it
version: 0.1.0
