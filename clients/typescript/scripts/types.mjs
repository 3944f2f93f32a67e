// Prints src/schema.ts, made from a running gateway's schemas: npm run types -- http://127.0.0.1:8080
const url = process.argv[2] ?? "http://127.0.0.1:8080";
const { schemas } = (await (await fetch(`${url}/openapi.json`)).json()).components;

const SENT = { Tick: "Tick", PositionEvent: "Position", MatchResult: "Result", CombatEvent: "Combat", EndEvent: "End" };
const HEARD = ["FormationEvent", "TacticEvent", "FightEvent", "StyleEvent", "AlertEvent", "SquadView"];
const PRIMITIVES = { string: "string", number: "number", integer: "number", boolean: "boolean", null: "null" };

const declared = new Map();

/** Declares a schema and those that it refers to. The gateway writes every field of what it sends. */
function declare(key, isHeard) {
  const name = SENT[key] ?? (HEARD.includes(key) ? key.replace(/(Event|View)$/, "") : key);
  if (declared.has(name)) return name;
  declared.set(name, "");
  const { properties, required = [], description } = schemas[key];
  const fields = Object.entries(properties).map(([field, schema]) => {
    const type = field === "type" && !isHeard ? `"${name.toLowerCase()}"` : typeOf(schema, isHeard);
    return `  ${field}${isHeard || required.includes(field) ? "" : "?"}: ${type};\n`;
  });
  const extras = name === "Result" ? "  [extra: string]: unknown;\n" : "";
  const comment = description ? `/** ${description.split("\n")[0]} */\n` : "";
  declared.set(name, `${comment}export interface ${name} {\n${fields.join("")}${extras}}\n`);
  return name;
}

function typeOf(schema, isHeard) {
  const of = (inner) => typeOf(inner, isHeard);
  if (schema.$ref) return declare(schema.$ref.split("/").pop(), isHeard);
  if (schema.anyOf) return [...new Set(schema.anyOf.map(of))].join(" | ");
  if (schema.enum || schema.const) return (schema.enum ?? [schema.const]).map((value) => `"${value}"`).join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(of).join(", ")}]`;
  if (schema.type === "array") return `Array<${of(schema.items)}>`;
  if (schema.type === "object") return `Record<string, ${of(schema.additionalProperties ?? {})}>`;
  return PRIMITIVES[schema.type] ?? "unknown";
}

for (const key of Object.keys(SENT)) declare(key, false);
for (const key of HEARD) declare(key, true);
process.stdout.write(["// Made by scripts/types.mjs from the gateway's schemas.\n", ...declared.values()].join("\n"));
