/** Where experts should be, and moving them there while a job serves. */
package dev.shunt.ep.balance;
